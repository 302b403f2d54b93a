import { AsyncLocalStorage } from 'node:async_hooks'
import { expect, test } from 'vitest'
import {
  CacheDatastore,
  ChecksumDatastore,
  ExpiringDatastore,
  MeasureDatastore,
  MountDatastore,
  NamespaceDatastore,
  exclusive,
  findCapability,
  gc,
  scrub,
  snapshot,
  transaction,
} from 'cairnstore'
import { currentContext } from '#platform'
import { bytes, contents, text } from '../../../test/support/values.js'
import { JobDatastore, watch } from './stores.js'

// Set STRESS_SEEDS for a longer run.
const SEEDS = Number(process.env.STRESS_SEEDS ?? 40)
const STEPS = 120
const KEYS = ['/a/1', '/a/2', '/b/1', '/b/2', '/1']
const ABORTED = new Error('aborted')
/** The namespace of the stack that a call was made on. */
const caller = new AsyncLocalStorage()

/** Whole numbers below a bound, the same for the same seed. */
function randomFrom(seed) {
  let state = Math.imul(seed + 1, 0x9e3779b1)
  return (bound) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0
    return Math.floor((state / 2 ** 32) * bound)
  }
}

const turn = () => new Promise((resolve) => setImmediate(resolve))

/** Two stacks that share their back ends, which are slow at random and note each rule that is broken. */
function createWorld(random) {
  const broken = []
  const dawdle = async () => {
    if (random(6) === 0) await turn()
    for (let ticks = random(8); ticks > 0; ticks--) await Promise.resolve()
  }

  class Watched extends JobDatastore {
    isOpen = false
    calls = 0
    jobs = 0
    quiet = false

    constructor(online) {
      super((options, self) => self.#job(options), { online })
    }
    async _open() {
      if (this.isOpen) broken.push('opened twice')
      await dawdle()
      this.isOpen = true
    }
    async _close() {
      if (!this.isOpen || this.calls + this.jobs + this.openScans > 0) broken.push('closed while in use')
      this.isOpen = false
      await dawdle()
    }
    _get(key) {
      return this.#call(key, () => super._get(key))
    }
    _batch(operations) {
      return this.#call(operations[0].key, () => super._batch(operations))
    }
    async #call(key, run) {
      if (!this.isOpen) broken.push('called while closed')
      if (this.quiet && key !== '/scratch') broken.push('called while a job had it to itself')
      const isOwn = key === '/scratch' || key.startsWith('/.cairnstore/')
      if (!isOwn && !key.startsWith(caller.getStore())) broken.push('called as another caller')
      this.calls++
      await dawdle()
      return run().finally(() => this.calls--)
    }
    async #job(options) {
      if (++this.jobs > 1 || !this.isOpen) broken.push('a job overlapped another, or close')
      const inQuiet = async () => {
        if (this.calls > 0) broken.push('a job did not wait for calls')
        this.quiet = true
        await dawdle()
        await this.has('/scratch').finally(() => (this.quiet = false))
      }
      try {
        await dawdle()
        if (random(3) === 0) await (await snapshot(this)).close()
        await (this.online.length > 0 ? exclusive(this, inQuiet, options) : inQuiet())
      } finally {
        this.jobs--
      }
    }
  }

  const backEnds = [new Watched([]), new Watched(['gc', 'scrub'])]
  const layers = [
    (child) => child,
    (child) => new MeasureDatastore(child),
    (child) => new ChecksumDatastore(child),
    (child) => new ExpiringDatastore(child),
    (child) => new CacheDatastore(child, { maxBytes: 10_000 }),
  ]
  const layer = (child) => layers[random(layers.length)](child)
  const view = (prefix, index = random(2)) => layer(new NamespaceDatastore(backEnds[index], prefix))
  const stacks = ['/x', '/y'].map((name) => ({
    store: layer(new MountDatastore({ '/a': view(`${name}a`, 0), '/b': view(`${name}b`, 1), '/': view(name) })),
    name,
    model: {},
    increments: 0,
    helpers: [],
    closed: false,
  }))
  return { broken, dawdle, backEnds, stacks }
}

/** Each action gives its promise. `model` is what the stack holds once the calls made so far have taken effect. */
function createActions({ dawdle, backEnds, stacks }, random) {
  const anyKey = () => KEYS[random(KEYS.length)]
  const increment = (stack, options) =>
    transaction(
      stack.store,
      async (tx) => {
        const count = Number(text(await tx.get('/count')) ?? 0)
        await dawdle()
        tx.put('/count', bytes(String(count + 1)))
      },
      options,
    ).then(() => stack.increments++)
  /** A call that is made on an open stack must not fail, whatever comes after it. */
  const certain = (stack, promise, check = () => {}) =>
    stack.closed ? expect(promise).rejects.toMatchObject({ code: 'ERR_CLOSED' }) : promise.then(check)
  const mayBeCut = (run) => {
    const controller = new AbortController()
    if (random(3) === 0) void dawdle().then(() => controller.abort(ABORTED))
    return run({ signal: controller.signal }).catch((error) => {
      const causes = error.errors ?? [error]
      if (!causes.every((cause) => cause === ABORTED || cause.code === 'ERR_CLOSED')) throw error
    })
  }

  const put = (stack, step) => {
    const [key, buffer] = [anyKey(), bytes(String(step))]
    const before = stack.model[key]
    const written = random(2)
      ? stack.store.put(key, buffer)
      : stack.store.batch([{ type: 'put', key, value: buffer }], { expect: [{ key, value: before && bytes(before) }] })
    buffer.fill(0)
    if (!stack.closed) stack.model[key] = String(step)
    return certain(stack, written)
  }
  const get = (stack) => {
    const key = anyKey()
    const wanted = stack.model[key]
    return certain(stack, stack.store.get(key), (value) => expect(text(value)).toBe(wanted))
  }
  const remove = (stack) => {
    const key = anyKey()
    if (!stack.closed) delete stack.model[key]
    return certain(stack, stack.store.delete(key))
  }
  const freeze = (stack) => {
    const wanted = { ...stack.model }
    return mayBeCut(async (options) => {
      const view = await snapshot(stack.store, options)
      try {
        await dawdle()
        const { '/count': _count, ...found } = await contents(view)
        expect(found).toEqual(wanted)
      } finally {
        await view.close()
      }
    })
  }
  const maintain = (stack) => {
    const running = mayBeCut((options) => (random(2) ? gc : scrub)(stack.store, options))
    stack.helpers.push(watch(running))
    return running
  }
  const readInQuiet = (stack) => {
    const wanted = KEYS.map((key) => stack.model[key])
    // It may lose its place to the online job of a wrapper in the other stack.
    const { helpers } = stacks.find((other) => other !== stack)
    const ended = helpers.filter(({ settled }) => settled).length
    const read = async () => {
      const found = await stack.store.getMany(KEYS)
      if (helpers.length === ended) expect(found.map(text)).toEqual(wanted)
    }
    return mayBeCut((options) => exclusive(stack.store, read, options))
  }
  const toggle = (stack) => {
    stack.closed = !stack.closed
    return stack.closed ? stack.store.close() : stack.store.open()
  }
  return [
    ...[put, put, put, get, get, remove, freeze],
    (stack) => (stack.closed || random(3) === 0 ? toggle(stack) : get(stack)),
    (stack) => (stack.closed ? toggle(stack) : get(stack)),
    (stack) => mayBeCut(() => increment(stack)),
    (stack) => mayBeCut((options) => stack.store.getMany(KEYS, options)),
    (stack) => mayBeCut((options) => stack.store.query({}, options).toArray()),
    maintain,
    (stack) =>
      expect(stack.store.put('/a/.cairnstore/1', bytes(''))).rejects.toMatchObject({
        code: expect.stringMatching(/INVALID_KEY|CLOSED/),
      }),
    (stack) => mayBeCut((options) => exclusive(stack.store, () => increment(stack), options)),
    readInQuiet,
    ({ store }) => {
      const all = findCapability(store, () => true)
      return mayBeCut((options) => exclusive(all[random(all.length)].store, dawdle, options))
    },
    () => mayBeCut((options) => backEnds[random(2)].gc(options)),
  ]
}

test.each(Array.from({ length: SEEDS }, (_, seed) => seed))(
  'calls, jobs, snapshots, transactions, aborts, close and open all settle, and match a model (seed %i)',
  async (seed) => {
    const random = randomFrom(seed)
    const world = createWorld(random)
    const { stacks, backEnds, broken } = world
    const actions = createActions(world, random)
    for (const { store } of stacks) await store.open()

    const running = []
    for (let step = 1; step <= STEPS; step++) {
      const action = random(actions.length)
      const stack = stacks[random(2)]
      running.push(Object.assign(watch(caller.run(stack.name, actions[action], stack, step)), { step, action }))
      if (random(2) === 0) await world.dawdle()
    }
    // Nothing here waits for a timer or for I/O, so what has not settled after this many turns never will.
    const unsettled = () => running.filter(({ settled }) => !settled)
    for (let turns = 0; turns < 20_000 && unsettled().length > 0; turns++) await turn()
    expect(unsettled().map(({ step, action }) => `step ${step}, action ${action}`)).toEqual([])
    await Promise.all(running.map(({ promise }) => promise))

    for (const { store, model, increments } of stacks) {
      await store.open()
      expect(await contents(store)).toEqual({ ...model, ...(increments > 0 && { '/count': String(increments) }) })
      await store.close()
    }
    expect(broken).toEqual([])
    expect(backEnds.map(({ isOpen, openScans }) => isOpen || openScans > 0)).toEqual([false, false])
    expect(currentContext()).toBeUndefined()
  },
)
