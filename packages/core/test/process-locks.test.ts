import { expect, test } from 'vitest'
import { MountDatastore, NamespaceDatastore, exclusive, gc } from 'cairnstore'
import { TaskQueue, declare, holdsProcessLock } from 'cairnstore/kit'
import { latch, settle } from '../../../test/support/values.js'
import { ProbeDatastore } from './stores.js'

/** Instances of one name stand for processes on the same data: they have only a lock in common. */
function machine() {
  const locks = new Map()
  return class extends ProbeDatastore {
    online = ['gc']

    constructor(name) {
      super()
      if (!locks.has(name)) locks.set(name, new TaskQueue())
      this.hold = (signal, run) => locks.get(name).run(() => run(signal), signal)
      declare(this, { shared: true, processLock: { name, hold: this.hold } })
    }

    gc(options) {
      const job = () => exclusive(this, () => ({ notes: ['ran'] }), options)
      return holdsProcessLock(this, options) ? job() : this.hold(options.signal, job)
    }
  }
}

test('exclusive takes turns with the exclusive and the jobs of another process, and its wait can be aborted', async () => {
  const Store = machine()
  const [one, other] = [new NamespaceDatastore(new Store('a'), '/app'), new Store('a')]
  const { opened, open } = latch()
  const log = []
  const first = exclusive(one, () => opened.then(() => log.push('first')))
  await settle()
  const stop = new AbortController()
  const aborted = exclusive(other, () => log.push('aborted'), { signal: stop.signal })
  const rest = [exclusive(other, () => log.push('second')), gc(new Store('a')).then(() => log.push('gc'))]
  await settle()
  stop.abort('stopped')
  await expect(aborted).rejects.toBe('stopped')
  await settle()
  expect(log).toEqual([])
  open()
  await Promise.all([first, ...rest])
  expect([log[0], log.slice(1).sort()]).toEqual(['first', ['gc', 'second']])
})

test('jobs and exclusive within exclusive do not wait for its lock, also with two instances in the stack', async () => {
  const Store = machine()
  const store = new MountDatastore({ '/x': new Store('a'), '/y': new Store('a') })
  const { ran } = await exclusive(store, () => exclusive(store, () => gc(store)))
  expect(ran.map(({ result }) => result.notes)).toEqual([['ran'], ['ran']])
})

test('processes that made their stores in different orders take the locks in one order', async () => {
  const Store = machine()
  const stacks = ['ab', 'ba'].map(([x, y]) => new MountDatastore({ '/x': new Store(x), '/y': new Store(y) }))
  await Promise.all(stacks.map((stack) => stack.open()))
  expect(await Promise.all(stacks.map((stack, index) => exclusive(stack, () => index)))).toEqual([0, 1])
})
