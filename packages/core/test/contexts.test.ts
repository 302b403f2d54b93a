import { AsyncLocalStorage } from 'node:async_hooks'
import { execFileSync } from 'node:child_process'
import { afterEach, describe, expect, test } from 'vitest'
import { MountDatastore, WrappingDatastore, exclusive, gc, snapshot, transaction } from 'cairnstore'
import { drive, forwardWrite, keysOf } from 'cairnstore/kit'
import { root } from '../../../test/support/docs.js'
import { bytes, latch, settle } from '../../../test/support/values.js'
import { ProbeDatastore } from './stores.js'

const user = new AsyncLocalStorage()
afterEach(() => user.disable())

/** A wrapper whose driver notes on whose behalf each key is read or written. */
function audited(more = {}) {
  const probe = new ProbeDatastore()
  const store = new WrappingDatastore(probe)
  const seen = {}
  drive(store, {
    get(key, options) {
      seen[`get ${key}`] = user.getStore()
      return probe.get(key, options)
    },
    write(operations, options, method) {
      seen[keysOf(operations).join()] = user.getStore()
      return forwardWrite(probe, operations, options, method)
    },
    ...more,
  })
  return { store, probe, seen }
}

/** What an admin does, which keeps other calls waiting until `until` resolves. */
const HOLDS = {
  exclusive: ({ store }, until) => exclusive(store, () => until),
  'a job': ({ store }, until) => gc(Object.assign(store, { gc: () => until })),
  'the first call': ({ store, probe }, until) => {
    probe._open = () => until
    return store.get('/admin')
  },
  'a snapshot': async ({ store, probe }, until) => {
    probe.stall = until
    const [, view] = await Promise.all([store.put('/admin', bytes('1')), snapshot(store)])
    await view.close()
  },
  'a write of the same key': ({ store, probe }, until) => {
    probe.stall = until
    return store.batch([
      { type: 'delete', key: '/guest' },
      { type: 'delete', key: '/admin' },
    ])
  },
}

describe.each([
  ['by key', {}],
  ['in series', { order: 'series' }],
  ['in a series that joins writes', { order: 'series', splitsOn: () => true }],
])('with writes ordered %s', (_, driver) => {
  test.each(Object.keys(HOLDS))('a call that waits behind %s runs as its own caller', async (name) => {
    const parts = audited(driver)
    await using top = new MountDatastore({ '/': parts.store })
    if (name !== 'the first call') await top.open()
    const { opened, open } = latch()
    const held = user.run('admin', () => HOLDS[name](parts, opened))
    await settle()
    const calls = [
      user.run('guest', () => top.put('/guest', bytes('1'))),
      user.run('reader', () => top.get('/guest')),
      top.get('/anonymous'),
    ]
    await settle()
    expect(parts.seen).not.toHaveProperty(['/guest'])
    open()
    await Promise.all([held, ...calls])
    expect(parts.seen).toMatchObject({ '/guest': 'guest', 'get /guest': 'reader', 'get /anonymous': undefined })
  })
})

test('writes that were joined run as nobody, and as their own callers once they are split', async () => {
  const { store, probe, seen } = audited({ order: 'series', splitsOn: () => true })
  await store.open()
  probe._batch = async (operations) => {
    if (operations.length > 1) throw new Error('refused')
  }
  await Promise.all(['admin', 'guest'].map((name) => user.run(name, () => store.put(`/${name}`, bytes('1')))))
  expect(seen).toStrictEqual({ '/admin,/guest': undefined, '/admin': 'admin', '/guest': 'guest' })
})

test('a transaction is run again as its own caller', async () => {
  await using store = new ProbeDatastore()
  const runs = []
  const increment = (name) =>
    transaction(store, async (tx) => {
      runs.push([name, user.getStore()])
      await tx.get('/count')
      tx.put('/count', bytes(name))
    })
  await Promise.all(['a', 'b', 'c'].map((name) => user.run(name, () => increment(name))))
  expect(runs.length).toBeGreaterThan(3)
  expect(runs.filter(([name, found]) => name !== found)).toEqual([])
})

test('joined writes do not run as the request during which the package was imported', () => {
  const program = `
    import { AsyncLocalStorage } from 'node:async_hooks'
    const user = new AsyncLocalStorage()
    const { GroupCommit, SplittingGroup } = await user.run('admin', () => import('cairnstore/kit'))
    const queue = new GroupCommit(() => new SplittingGroup(() => console.log(user.getStore()), () => false))
    await user.run('admin', () => Promise.all([queue.add({}, 1), queue.add({}, 1)]))`
  const options = { cwd: root, encoding: 'utf8', env: { NO_COLOR: '1' } } as const
  expect(execFileSync(process.execPath, ['--input-type=module', '-e', program], options)).toBe('undefined\n')
})
