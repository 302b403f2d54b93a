import { describe, expect, test } from 'vitest'
import {
  IOError,
  MeasureDatastore,
  MountDatastore,
  TransformingDatastore,
  WrappingDatastore,
  check,
  clear,
  diskUsage,
  exclusive,
  gc,
  snapshot,
  transaction,
} from 'cairnstore'
import { currentContext } from '#platform'
import { bytes, latch, settle, text } from '../../../test/support/values.js'
import { JobDatastore, ProbeDatastore, code, handWritten } from './stores.js'

class Prefixed extends TransformingDatastore {
  encodeKey(key) {
    return `/in${key}`
  }
  decodeKey(stored) {
    return stored.startsWith('/in/') ? stored.slice(3) : undefined
  }
}

describe('a transform', () => {
  test('whose encodeRange gives wider bounds than were asked for still lists just the range', async () => {
    class Loose extends Prefixed {
      encodeRange() {
        return { gte: '/in/', lt: '/in0' }
      }
    }
    const store = new Loose(new ProbeDatastore())
    for (const key of ['/a/1', '/b/1', '/c/1']) await store.put(key, bytes('1'))
    expect(await store.queryKeys({ prefix: '/b' }).toArray()).toEqual(['/b/1'])
  })

  test.each(['encodeKey', 'decodeKey'])('is told that its %s must not be async', async (name) => {
    const store = Object.assign(new Prefixed(new ProbeDatastore()), { [name]: async (input) => input })
    const use = store.put('/a', bytes('1')).then(() => store.query().toArray())
    await expect(use).rejects.toThrow(`${name} must return its result, not a promise`)
  })
})

describe("a wrapper that returns its child's findings has them spelled as the caller spells them", () => {
  test.each([
    ["the child's result", (child, options) => child.check(options)],
    ["a helper's report", (child, options) => check(child, { ...options, dryRun: true })],
    ['a list of its own', async (child, options) => ({ findings: [...(await child.check(options)).findings] })],
  ])('in %s', async (_, run) => {
    class Relaying extends Prefixed {
      dryRuns = ['check']
      check(options) {
        return run(this.child, options)
      }
    }
    const damage = () => ({ findings: [{ message: 'bad', repaired: false, key: '/in/x' }] })
    const store = new MountDatastore({ '/m': new Relaying(new JobDatastore(damage, { dryRuns: ['check'] })) })
    expect((await check(store, { dryRun: true })).findings).toEqual([
      { message: 'bad', repaired: false, key: '/m/x', path: 'mount[/m] > Relaying > jobs' },
    ])
  })
})

test.each([
  [
    'a back end',
    () =>
      new (class extends ProbeDatastore {
        async diskUsage() {
          return 100
        }
      })(),
  ],
  ['a hand-written store', () => handWritten({ diskUsage: async () => 100 })],
])('diskUsage counts %s once if its wrapper asks it directly, with its options', async (_, make) => {
  class Adding extends WrappingDatastore {
    async diskUsage(options) {
      return 5 + (await this.child.diskUsage(options))
    }
  }
  expect(await diskUsage(new Adding(make()))).toBe(105)
})

test('a job that replaces a built-in one on the instance need not pass its options on', async () => {
  class BuiltIn extends ProbeDatastore {
    async gc() {}
  }
  class Replacing extends BuiltIn {
    gc = () => this.put('/a', bytes('1'))
  }
  const store = new Replacing()
  await gc(store)
  expect(store.data.has('/a')).toBe(true)
})

test('a call that waited does not take on the context of the job that let it in', async () => {
  const contexts = []
  class Watching extends WrappingDatastore {
    get(key, options) {
      contexts.push(currentContext())
      return super.get(key, options)
    }
  }
  const [inQuiet, goOn] = [latch(), latch()]
  class Online extends WrappingDatastore {
    online = ['gc']
    gc() {
      return exclusive(this, () => (inQuiet.open(), goOn.opened))
    }
  }
  const store = new Online(new Watching(new ProbeDatastore()))
  const running = gc(store)
  await inQuiet.opened
  const read = store.get('/a')
  goOn.open()
  await Promise.all([running, read])
  expect(contexts).toEqual([undefined])
})

describe('a transaction', () => {
  const increment = (store) =>
    transaction(store, async (tx) => tx.put('/n', bytes(String(Number(text(await tx.get('/n')) ?? 0) + 1))))

  test('under exclusive does not wait its turn behind those that wait for the lock', async () => {
    const store = new ProbeDatastore()
    const outside = Promise.all(Array.from({ length: 20 }, () => increment(store)))
    while (!store.data.has('/n')) await Promise.resolve()
    await exclusive(store, async () => {
      await settle()
      await Promise.all([increment(store), increment(store)])
    })
    await outside
    expect(text(store.data.get('/n'))).toBe('22')
  })

  test('that can never commit, since a wrapper changes what it reads, ends', async () => {
    class Stale extends WrappingDatastore {
      async get() {
        return bytes('0')
      }
    }
    const store = new Stale(new ProbeDatastore())
    await expect(increment(store)).rejects.toEqual(code('ERR_CONFLICT'))
    await (await snapshot(store)).close()
  })
})

test('a batch that a mount has split is never said to be unapplied', async () => {
  const failing = new ProbeDatastore()
  failing._batch = () => Promise.reject(new IOError('down', { transient: true, unapplied: true }))
  const store = new MountDatastore({ '/a': new ProbeDatastore(), '/b': failing })
  const put = (key) => ({ type: 'put', key, value: bytes('1') })
  await expect(store.batch([put('/a/1'), put('/b/1')])).rejects.toMatchObject({ transient: true, unapplied: false })
  await expect(store.batch([put('/b/1')])).rejects.toMatchObject({ unapplied: true })
})

test('clear takes sync, as every write does', async () => {
  const probe = new ProbeDatastore()
  await probe.put('/a', bytes('1'))
  expect(await clear(new MeasureDatastore(probe), { sync: true })).toBe(1)
  expect(probe.log.slice(-2)).toEqual(['delete /a', 'sync'])
})

test('a store may have a field named online that lists no jobs', async () => {
  expect((await gc(new JobDatastore(undefined, { online: true }))).ran).toHaveLength(1)
})
