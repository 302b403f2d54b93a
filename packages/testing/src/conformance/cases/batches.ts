import type { Operation } from '#core'
import { nextTurn } from '#core/internal'
import { DEFAULT_LIMITS } from '#kit'
import { ensure, equal, refuses, same, succeedsUnless } from '../assertions.js'
import { bytes, entriesFor, holds, numberedKeys, put, puts, remove } from '../data.js'
import { needsAtomicBatch } from '../needs.js'
import type { Check } from '../trial.js'

export const batchChecks: Check[] = [
  {
    name: 'operations apply in order',
    async run(trial) {
      const { store } = trial
      await trial.fill(['/back', '/gone'])
      await store.batch([])
      await store.batch([
        ...[remove('/back'), put('/back', 'again')],
        ...[put('/gone', 'briefly'), remove('/gone')],
        ...[put('/a/last', 'a long first value'), put('a/last/', '2'), remove('/a/last'), put('/a/last', '3')],
        remove('/never'),
      ])
      const expected = [
        { key: '/back', value: bytes('again') },
        { key: '/a/last', value: bytes('3') },
      ]
      await holds(store, expected, 'after a batch that names keys twice')
    },
  },
  {
    name: 'a batch is validated whole before any of it is written',
    async run(trial) {
      const { store } = trial
      const entries = await trial.fill(['/kept'])
      const faults: [string, unknown, string][] = [
        ['an empty key', put('', 'x'), 'ERR_INVALID_KEY'],
        ['an overlong key', put('/'.padEnd(DEFAULT_LIMITS.maxKeyBytes + 1, 'A'), 'x'), 'ERR_LIMIT'],
        ['no value', { type: 'put', key: '/k' }, 'ERR_INVALID_ARGUMENT'],
        ['an unknown type', { type: 'del', key: '/k' }, 'ERR_INVALID_ARGUMENT'],
        ['null', null, 'ERR_INVALID_ARGUMENT'],
      ]
      for (const [name, last, code] of faults) {
        const operations = [put('/new', 'x'), put('/a/new', 'x'), remove('/kept'), last as Operation]
        await refuses(() => store.batch(operations), code, `A batch that ends in an operation with ${name}`)
      }
      await refuses(() => store.batch(put('/k', 'x') as never), 'ERR_INVALID_ARGUMENT', 'A batch that is no array')
      await holds(store, entries, 'after refused batches')

      // Within the limits of some stores in a stack and not of others, or too long for a file name once escaped.
      const borderline = entriesFor(['/new', '/a/new', `/a/${'é'.repeat(Math.ceil(store.traits.maxKeyBytes / 2) - 2)}`])
      if (await succeedsUnless('ERR_LIMIT', store.batch(puts(borderline)))) entries.push(...borderline)
      await holds(store, entries, 'after a batch that ends in a key near the limit')
    },
  },
  {
    name: "the caller's array is neither changed nor needed once the call returns",
    async run({ store }) {
      const operations = [put('a', '1'), put('/b/', '2')]
      await store.batch(operations)
      same(operations, [put('a', '1'), put('/b/', '2')], 'The operations')
      const entries = entriesFor(['/a', '/b'])
      const reused = puts(entries)
      const writes = [store.put('/a', bytes('ahead')), store.batch(reused)]
      for (const operation of reused.splice(0)) operation.key = '/changed'
      await Promise.all(writes)
      await holds(store, entries, 'once the array is reused')
    },
  },
  {
    name: 'a large batch is stored whole',
    async run(trial) {
      const entries = await trial.fill(numberedKeys(trial.count(1500)))
      await holds(trial.store, entries, 'after a large batch')
      const found = await trial.store.getMany(entries.map(({ key }) => key))
      same(
        found,
        entries.map(({ value }) => value),
        'getMany of every key',
      )
      await trial.store.batch(entries.slice(1).map(({ key }) => remove(key)))
      await holds(trial.store, entries.slice(0, 1), 'after a large batch of deletes')
    },
  },
  {
    name: 'atomic is honoured, or refused before anything is written',
    async run({ store, branches }) {
      const single = entriesFor(['/single'])
      await store.batch(puts(single), { atomic: true })
      const several = entriesFor(['/a/x', '/b', '/z/x'])
      const write = (): Promise<void> => store.batch(puts(several), { atomic: true })
      let written = store.traits.atomicBatch
      if (written) await write()
      else if (branches) written = await succeedsUnless('ERR_UNSUPPORTED', write())
      else await refuses(write, 'ERR_UNSUPPORTED', 'An atomic batch on a store without atomicBatch')
      await holds(store, written ? [...single, ...several] : single, 'after an atomic batch')
    },
  },
  {
    name: 'an atomic batch that is aborted half-way is all or nothing',
    needs: needsAtomicBatch,
    async run(trial) {
      const { store } = trial
      const keys = numberedKeys(40)
      await trial.fill(keys)
      for (const wait of [() => Promise.resolve(), nextTurn]) {
        for (const turns of [0, 1, 3, 9, 27]) {
          const before = await store.getMany(keys)
          const entries = entriesFor(keys, `${wait.name} ${turns}`)
          const controller = new AbortController()
          const write = store.batch(puts(entries), { atomic: true, signal: controller.signal }).then(
            () => true,
            (error: unknown) => (error === controller.signal.reason ? false : Promise.reject(error)),
          )
          const abort = async (): Promise<void> => {
            for (let turn = 0; turn < turns; turn++) await wait()
            controller.abort()
          }
          const [resolved] = await Promise.all([write, abort()])
          const after = await store.getMany(keys)
          const applied = entries.filter(({ value }, index) => equal(after[index], value)).length
          ensure(
            applied === keys.length || (!resolved && equal(after, before)),
            `An atomic batch was half applied: ${applied} of its ${keys.length} puts are stored.`,
          )
        }
      }
    },
  },
]
