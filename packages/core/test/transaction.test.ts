import { describe, expect, test } from 'vitest'
import { MeasureDatastore, MountDatastore, ReadOnlyDatastore, json, transaction, typed } from 'cairnstore'
import { declare } from 'cairnstore/kit'
import { bytes, contents, latch, settle, text } from '../../../test/support/values.js'
import { ProbeDatastore, code, handWritten } from './stores.js'

test('a transaction reads its own writes, which nobody else sees before the end', async () => {
  const store = new ProbeDatastore()
  await store.put('/old', bytes('1'))
  const result = await transaction(store, async (tx) => {
    const buffer = bytes('2')
    tx.put('new/', buffer)
    buffer.fill(0)
    tx.delete('/old')
    expect(await contents(store)).toEqual({ '/old': '1' })
    return [text(await tx.get('/new')), await tx.get('/old')]
  })
  expect(result).toEqual(['2', undefined])
  expect(await contents(store)).toEqual({ '/new': '2' })
})

test('it runs again when a plain write changes what it read, even an absent key', async () => {
  const store = new ProbeDatastore()
  const seen = []
  await transaction(store, async (tx) => {
    seen.push(text(await tx.get('/a')))
    if (seen.length === 1) await store.put('/a', bytes('other'))
    tx.put('/b', bytes(String(seen.at(-1))))
  })
  expect(seen).toEqual([undefined, 'other'])
  expect(await contents(store)).toEqual({ '/a': 'other', '/b': 'other' })
})

test.each(['returns', 'throws'])('what it %s never rests on reads that did not hold together', async (how) => {
  const numbers = typed(new ProbeDatastore(), json)
  const set = (a, b) =>
    numbers.batch([
      { type: 'put', key: '/a', value: a },
      { type: 'put', key: '/b', value: b },
    ])
  await set(10, 0)
  const total = await transaction(numbers, async (tx) => {
    const a = await tx.get('/a')
    await set(0, 10)
    const sum = a + (await tx.get('/b'))
    if (how === 'throws' && sum !== 10) throw new Error('money was made')
    return sum
  })
  expect(total).toBe(10)
})

test('under contention each runs about twice', async () => {
  const numbers = typed(new ProbeDatastore(), json)
  let runs = 0
  const increment = async (tx) => {
    runs++
    tx.put('/n', ((await tx.get('/n')) ?? 0) + 1)
  }
  await Promise.all(Array.from({ length: 300 }, () => numbers.transaction(increment)))
  expect(await numbers.get('/n')).toBe(300)
  expect(runs).toBeLessThan(620)
})

test.each(['transactions', 'plain puts'])('a slow one finishes beside endless quick %s', async (kind) => {
  const numbers = typed(new MeasureDatastore(new ProbeDatastore()), json)
  let stop = false
  let runs = 0
  const rival = (async () => {
    for (let n = 0; !stop; n++) {
      await (kind === 'plain puts'
        ? numbers.put('/n', n)
        : numbers.transaction(async (tx) => tx.put('/n', ((await tx.get('/n')) ?? 0) + 1)))
    }
  })()
  await numbers.transaction(async (tx) => {
    runs++
    const n = await tx.get('/n')
    await settle()
    tx.put('/copy', n ?? 0)
  })
  stop = true
  await rival
  expect(runs).toBeLessThanOrEqual(kind === 'plain puts' ? 17 : 3)
})

describe('nothing is written', () => {
  const twoKeys = async (tx) => {
    await tx.get('/a')
    tx.put('/a', bytes('1'))
    tx.put('/m/b', bytes('2'))
  }
  test.each([
    ['without atomic batches', () => new ProbeDatastore({ atomicBatch: false })],
    ['across mounts', () => new MountDatastore({ '/': new ProbeDatastore(), '/m': new ProbeDatastore() })],
    ['on a hand-written store', () => handWritten()],
  ])('%s', async (_, make) => {
    const store = make()
    await expect(transaction(store, twoKeys)).rejects.toEqual(code('ERR_UNSUPPORTED'))
    expect(await contents(store)).toEqual({})
  })

  test('if the function throws, or by a tx that has ended', async () => {
    const store = new ProbeDatastore()
    const mine = new Error('mine')
    let kept
    await expect(transaction(store, (tx) => twoKeys((kept = tx)).then(() => Promise.reject(mine)))).rejects.toBe(mine)
    expect(() => kept.put('/late', bytes('1'))).toThrow(/tx has ended/)
    expect(() => kept.delete('/late')).toThrow(code('ERR_INVALID_ARGUMENT'))
    await expect(kept.get('/a')).rejects.toEqual(code('ERR_INVALID_ARGUMENT'))
    expect(await contents(store)).toEqual({})
  })

  test('after an abort, which does not wait for the function', async () => {
    const store = new ProbeDatastore()
    const controller = new AbortController()
    const running = transaction(store, (tx) => twoKeys(tx).then(() => latch().opened), { signal: controller.signal })
    await settle()
    controller.abort(new Error('stop'))
    await expect(running).rejects.toThrow('stop')
    expect(await contents(store)).toEqual({})
  })
})

test('one key needs no atomic batches, and reading needs no writes', async () => {
  const store = new ProbeDatastore({ atomicBatch: false })
  await transaction(store, async (tx) => tx.put('/a', (await tx.get('/b')) ?? bytes('1')))
  const read = await transaction(new ReadOnlyDatastore(store), (tx) => Promise.all([tx.get('/a'), tx.get('/b')]))
  expect(read.map(text)).toEqual(['1', undefined])
})

test('several reads are refused where others write and no read is of one instant', async () => {
  const remote = new ProbeDatastore({ atomicBatch: false })
  declare(remote, { shared: true })
  await using store = new MountDatastore({ '/remote': remote, '/': new ProbeDatastore() })
  const read = (...keys) => transaction(store, (tx) => tx.getMany(keys))
  await expect(read('/remote/a', '/remote/b')).rejects.toThrow('may have other writers')
  expect(await read('/remote/a')).toEqual([undefined])
  expect(await read('/a', '/b')).toEqual([undefined, undefined])
})
