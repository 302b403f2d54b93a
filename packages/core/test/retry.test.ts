import { CorruptError, IOError, RetryDatastore, WrappingDatastore, transaction } from 'cairnstore'
import { MemoryDatastore } from 'cairnstore/level'
import { describe, expect, test } from 'vitest'
import { bytes, contents, latch, text } from '../../../test/support/values.js'
import { conform } from '../../../test/support/conformance.js'

const AT_ONCE = { minDelayMs: 0, maxDelayMs: 0 }
const transient = (more = {}) => new IOError('The server is restarting.', { transient: true, ...more })
const put = (key, value) => ({ type: 'put' as const, key, value: bytes(value) })

/** Asks `before` and `after` around each call, and before each entry of a scan. They fail it by throwing. */
class Unreliable extends WrappingDatastore {
  calls = 0
  before: (call: number) => unknown = () => {}
  after: (call: number) => unknown = () => {}

  constructor(child = new MemoryDatastore()) {
    super(child)
    for (const method of ['open', 'get', 'getMany', 'has', 'put', 'delete', 'batch', 'sync']) {
      this[method] = async (...args) => {
        const call = ++this.calls
        this.before(call)
        const result = await WrappingDatastore.prototype[method].apply(this, args)
        this.after(call)
        return result
      }
    }
  }

  override async *scan(range, options) {
    for await (const chunk of super.scan(range, options)) {
      for (const entry of range.ordered === false ? chunk.toReversed() : chunk) {
        this.before(++this.calls)
        yield [entry]
      }
    }
  }
}

const failing =
  (when, error: unknown = transient()) =>
  (call) => {
    if (when(call)) throw error
  }

async function setUp(options = {}) {
  const child = new Unreliable()
  const store = new RetryDatastore(child, { ...AT_ONCE, ...options })
  await store.open()
  child.calls = 0
  return { child, store }
}

describe('conformance over a child that fails every seventh call', () => {
  const wrap = (child) => {
    const before = failing((call) => call % 7 === 0, transient({ unapplied: true }))
    return new RetryDatastore(Object.assign(new Unreliable(child), { before }), AT_ONCE)
  }
  return conform({ create: () => new MemoryDatastore(), wrap, scale: 0.1 })
})

test('pauses double up to their limit, with jitter, and the last error reaches the caller', async () => {
  const delays = []
  const { child, store } = await setUp({
    attempts: 6,
    minDelayMs: 2,
    maxDelayMs: 10,
    onRetry: (retry) => delays.push(retry.delayMs),
  })
  const error = transient()
  child.before = failing(() => true, error)
  await expect(store.get('/a')).rejects.toBe(error)
  expect(child.calls).toBe(6)
  const shares = [2, 4, 8, 10, 10].map((longest, index) => delays[index] / longest)
  expect(shares.every((share) => share >= 0.5 && share <= 1)).toBe(true)
  expect(new Set(shares).size).toBe(5)
})

test.each([
  new IOError('Access denied.'),
  new CorruptError('Damaged.'),
  Object.assign(new Error(), { transient: true }),
])('%s is not tried again', async (error) => {
  const { child, store } = await setUp()
  child.before = failing(() => true, error)
  await expect(store.put('/a', bytes(''))).rejects.toBe(error)
  expect(child.calls).toBe(1)
})

test('open is tried again', async () => {
  const child = Object.assign(new Unreliable(), { before: failing((call) => call < 3) })
  await new RetryDatastore(child, AT_ONCE).open()
  expect(child.calls).toBe(3)
})

test('a write that is tried again keeps its place and its bytes', async () => {
  const { child, store } = await setUp()
  child.before = failing((call) => call <= 3)
  const buffer = bytes('1')
  const first = store.put('/a', buffer)
  buffer.fill(0)
  const results = await Promise.all([first, store.get('/a'), store.batch([put('/a', '2')]), store.get('/a')])
  expect(results.map(text)).toEqual([undefined, '1', undefined, '2'])
})

test('a pause holds up no other key, and an abort ends it', async () => {
  const paused = latch()
  const { child, store } = await setUp({ minDelayMs: 1e9, maxDelayMs: 1e9, onRetry: paused.open })
  child.before = failing((call) => call === 1)
  const controller = new AbortController()
  const write = store.put('/a', bytes('1'), controller).catch((error) => error)
  await paused.opened
  await store.put('/b', bytes('2'))
  controller.abort()
  expect(await write).toBe(controller.signal.reason)
  expect(await store.has('/a')).toBe(false)
  await store.close()
})

test.each([{}, { reverse: true }, { ordered: false }, { limit: 7 }])(
  'a scan with %o goes on after its last key',
  async (range) => {
    const { child, store } = await setUp({ attempts: 2 })
    const keys = [...'abcdefghij'].map((name) => `/${name}`)
    await store.batch(keys.map((key) => put(key, key)))
    child.before = failing((call) => call % 3 === 0)
    expect(await store.queryKeys(range).toArray()).toEqual(
      (range.reverse ? keys.toReversed() : keys).slice(0, range.limit),
    )
  },
)

describe('a batch with expect', () => {
  const increment = (store) =>
    transaction(store, async (tx) => tx.put('/n', bytes(`${Number(text(await tx.get('/n')) ?? 0) + 1}`)))

  test('that may have been applied gives its IOError: no false conflict, and no second increment', async () => {
    const { child, store } = await setUp()
    child.after = failing((call) => call === 2)
    await expect(increment(store)).rejects.toMatchObject({ code: 'ERR_IO' })
    expect(await contents(store)).toEqual({ '/n': '1' })
  })

  test('that is known to be unapplied is tried again', async () => {
    const { child, store } = await setUp()
    child.before = failing((call) => call === 2, transient({ unapplied: true }))
    await increment(store)
    expect(await contents(store)).toEqual({ '/n': '1' })
  })
})

test('a write that may have been applied by one try is not reported as unapplied by the last', async () => {
  const { child, store } = await setUp({ attempts: 2 })
  child.after = failing((call) => call === 1)
  child.before = failing((call) => call === 2, transient({ unapplied: true }))
  await expect(store.put('/a', bytes('1'))).rejects.toMatchObject({ code: 'ERR_IO', unapplied: false })
})

test.each([
  null,
  { attempts: 0 },
  { attempts: 1.5 },
  { minDelayMs: -1 },
  { minDelayMs: '5' },
  { maxDelayMs: Infinity },
  { minDelayMs: 9, maxDelayMs: 8 },
  { onRetry: 1 },
])('the options %o are refused', (options) => {
  expect(() => new RetryDatastore(new MemoryDatastore(), options)).toThrow(
    expect.objectContaining({ code: 'ERR_INVALID_ARGUMENT' }),
  )
})

test('maxDelayMs alone may be below the default first pause', () => {
  expect(new RetryDatastore(new MemoryDatastore(), { maxDelayMs: 10 }).traits.type).toBe('retry')
})
