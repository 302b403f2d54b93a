import { expect } from 'vitest'
import { BaseDatastore, compareKeys } from 'cairnstore'
import { latch } from '../../../test/support/values.js'

/** A back end that logs its hooks, and whose calls a test can hold in flight. */
export class ProbeDatastore extends BaseDatastore {
  data = new Map()
  log = []
  openScans = 0
  /** While set, `_get` and `_batch` wait for it. */
  stall = undefined
  failOpen = undefined

  constructor(traits = {}) {
    super({ type: 'probe', atomicBatch: true, ...traits })
  }

  /** Holds calls in flight until the returned function is called. */
  hold() {
    const { opened, open } = latch()
    this.stall = opened
    return () => {
      this.stall = undefined
      open()
    }
  }

  async _open() {
    if (this.failOpen) throw this.failOpen
    this.log.push('open')
  }

  async _close() {
    this.log.push('close')
  }

  async _sync() {
    this.log.push('sync')
  }

  async _get(key) {
    await this.stall
    return this.data.get(key)?.slice()
  }

  async _batch(operations) {
    await this.stall
    for (const { type, key, value } of operations) {
      this.log.push(`${type} ${key}`)
      if (type === 'put') this.data.set(key, value)
      else this.data.delete(key)
    }
  }

  async *_scan({ gte = '', lt = '0', reverse }) {
    this.openScans++
    try {
      const keys = [...this.data.keys()].filter((key) => compareKeys(key, gte) >= 0 && compareKeys(key, lt) < 0)
      keys.sort(compareKeys)
      for (const key of reverse ? keys.reverse() : keys) {
        this.log.push(`list ${key}`)
        if (this.data.has(key)) yield [{ key, value: this.data.get(key).slice() }]
      }
    } finally {
      this.openScans--
    }
  }
}

/** A back end whose three jobs run `job`. */
export class JobDatastore extends ProbeDatastore {
  constructor(job = () => undefined, lists = {}) {
    super({ type: 'jobs' })
    Object.assign(this, { job, runs: [] }, lists)
  }

  check(options) {
    return this.#run('check', options)
  }

  scrub(options) {
    return this.#run('scrub', options)
  }

  gc(options) {
    return this.#run('gc', options)
  }

  async #run(name, options) {
    this.runs.push(name)
    return this.job(options, this, name)
  }
}

/** A job that runs until the test ends it or it is aborted. */
export function heldJob() {
  const started = latch()
  const ended = latch()
  return {
    started: started.opened,
    end: ended.open,
    run: async ({ signal }) => {
      started.open()
      signal.addEventListener('abort', () => ended.open())
      await ended.opened
      signal.throwIfAborted()
    },
  }
}

/** A store that extends neither base class, and knows nothing of the lock. */
export function handWritten(extras = {}, inner = new ProbeDatastore({ type: 'hand-written' })) {
  const methods = [
    'open',
    'close',
    'get',
    'getMany',
    'has',
    'put',
    'delete',
    'batch',
    'sync',
    'scan',
    'query',
    'queryKeys',
  ]
  return Object.freeze({
    inner,
    traits: inner.traits,
    ...Object.fromEntries(methods.map((name) => [name, (...args) => inner[name](...args)])),
    ...extras,
  })
}

/** Tells whether a promise has settled, without waiting for it. */
export function watch(promise) {
  const state = { settled: false, promise }
  const mark = () => (state.settled = true)
  promise.then(mark, mark)
  return state
}

export const code = (value) => expect.objectContaining({ code: value })
