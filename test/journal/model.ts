import assert from 'node:assert/strict'
import { check, gc, scrub } from 'cairnstore'
import { JournalDatastore } from 'cairnstore/journal'
import { SeededRandom } from '../../packages/testing/src/seeded-random.js'
import { bytes, contents } from '../support/values.js'
import { ApplyingClient, DroppingClient, UndoingClient } from './clients.js'

/** What a journal should hold: a list of the writes that stand. */
class Model {
  writes = []
  finalized = -1

  get head() {
    return this.writes.findLast(({ id }) => id !== undefined) ?? { watermark: -1, id: undefined }
  }

  contents(prefix = '') {
    const rows = {}
    for (const { key, value } of this.writes.flatMap(({ changes }) => changes)) {
      if (!key.startsWith(`${prefix}/`)) continue
      if (value === undefined) delete rows[key]
      else rows[key] = value
    }
    return rows
  }
}

const KINDS = [() => new ApplyingClient(), () => new UndoingClient(), () => new DroppingClient('/rows')]

const toOperations = (changes) =>
  changes.map(({ key, value }) =>
    value === undefined ? { type: 'delete', key } : { type: 'put', key, value: bytes(value) },
  )

/**
 * Mixes commits, plain writes, rollbacks, `finalize`, `gc`, reopening and reconnecting, beside three kinds of client,
 * and throws unless the journal and the clients keep to a model. Resolves with counts of what happened.
 *
 * @param open - Gives a store over the same storage each time, which is empty at first.
 * @param connect - Gives what the clients read from, and the function that ends it. Default: the journal itself.
 */
export async function runModel({ seed, steps = 300, open, connect = async (source) => ({ source, close() {} }) }) {
  const seeded = new SeededRandom(seed)
  const random = (bound) => seeded.below(bound)
  const model = new Model()
  const counts = { rollbacks: 0, rewinds: 0, undone: 0, pruned: 0, refused: 0, reopened: 0 }
  let serial = 0

  const randomChanges = () =>
    Array.from({ length: random(5) }, () => {
      const padding = random(25) === 0 ? 'x'.repeat([10_000, 20_000, 300_000][random(3)]) : ''
      const value = random(20) === 0 ? '' : `${serial++}${padding}`
      if (random(3) === 0) return { key: `/rows/${serial++}`, value }
      return { key: `/state/${random(12)}`, value: random(4) === 0 ? undefined : value }
    })

  let child = await open()
  model.writes.push({ watermark: -1, changes: randomChanges() })
  await child.batch(toOperations(model.writes[0].changes))
  await child.close()

  const told = []
  const newJournal = async () => {
    child = await open()
    return new JournalDatastore(child, { keepBytes: random(2) * 4000, onRollback: (at) => void told.push(at) })
  }
  let journal = await newJournal()
  const { source, close } = await connect({ changes: (options) => journal.changes(options) })
  const readers = [...KINDS, ...KINDS].map((create) => ({ create, client: create(), stream: undefined }))

  const disconnect = async (reader) => {
    await reader.stream?.return()
    reader.stream = undefined
  }
  const retire = ({ client }) => {
    counts.rewinds += client.rewinds
    counts.undone += client.undone ?? 0
  }
  const read = async (reader, messages) => {
    const fresh = !reader.stream
    reader.stream ??= source.changes(reader.client.connect())[Symbol.asyncIterator]()
    for (let taken = 0; taken < messages; taken++) {
      let step
      try {
        step = await reader.stream.next()
      } catch (error) {
        // Only a client that was away can have lost its place.
        if (error.code !== 'ERR_CURSOR' || !fresh || taken > 0 || counts.pruned === 0) throw error
        counts.refused++
        retire(reader)
        Object.assign(reader, { client: reader.create(), stream: undefined })
        return read(reader, messages)
      }
      if (step.done) {
        reader.stream = undefined
        assert.equal(reader.client.previous, 'checkpoint')
        if (fresh) assert.deepEqual(reader.client.contents(), model.contents(reader.client.prefix))
        if (fresh) assert.equal(reader.client.token, (await journal.head()).token)
        return
      }
      reader.client.take(step.value)
    }
  }

  /** Makes one call, and puts its effect in the model at once: calls take effect in call order, awaited or not. */
  const startWrite = () => {
    const changes = randomChanges()
    const kind = random(10)
    if (kind < 5) {
      const at = { watermark: Math.max(model.head.watermark, model.finalized) + 1 + random(2), id: `id${serial++}` }
      model.writes.push({ ...at, changes })
      return journal.commit(toOperations(changes), at)
    }
    if (kind < 8) {
      model.writes.push({ watermark: model.head.watermark, changes })
      return journal.batch(toOperations(changes))
    }
    const to = Math.max(-1, model.head.watermark - random(6))
    if (to < model.finalized) return assert.rejects(journal.rollbackTo(to), { code: 'ERR_FINALITY' })
    const undoes = to < model.head.watermark
    model.writes = model.writes.filter(({ watermark }) => watermark <= to)
    return journal.rollbackTo(to).then(() => {
      if (!undoes) return
      counts.rollbacks++
      assert.ok(told.some((watermark) => watermark <= to))
    })
  }

  const actions = [
    [10, () => Promise.all(Array.from({ length: 1 + random(3) }, startWrite))],
    [8, () => read(readers[random(readers.length)], [1, 3, Infinity][random(3)])],
    [1, () => disconnect(readers[random(readers.length)])],
    [
      1,
      () => {
        const watermark = Math.max(-1, model.head.watermark - random(8))
        model.finalized = Math.max(model.finalized, watermark)
        return journal.finalize(watermark)
      },
    ],
    [
      1,
      async () => {
        const [report] = await Promise.all([gc(journal), startWrite()])
        if (report.ran[0].result.notes.some((note) => note.startsWith('Pruned'))) counts.pruned++
      },
    ],
    [
      0.5,
      async () => {
        await Promise.all(readers.map(disconnect))
        await journal.close()
        journal = await newJournal()
        await check(journal)
        counts.reopened++
      },
    ],
  ].flatMap(([weight, action]) => Array(2 * weight).fill(action))

  try {
    for (let step = 0; step < steps; step++) {
      told.length = 0
      await actions[random(actions.length)]()
      const { watermark, id } = await journal.head()
      assert.deepEqual({ watermark, id }, { watermark: model.head.watermark, id: model.head.id })
      if (random(5) === 0) assert.deepEqual(await contents(journal), model.contents())
    }
    assert.deepEqual(await contents(journal), model.contents())
    for (const reader of readers) {
      if (reader.stream) await read(reader, Infinity)
      await read(reader, Infinity)
      assert.deepEqual(reader.client.contents(), await contents(journal, { prefix: reader.client.prefix || '/' }))
      retire(reader)
    }
    await scrub(journal)
    return counts
  } finally {
    await Promise.allSettled(readers.map(disconnect))
    await close()
    await journal.close()
  }
}
