import assert from 'node:assert/strict'
import { Ledger } from '../../../packages/testing/dist/crash/ledger.js'

/** The writes since the store's contents were last known, and what they allow it to hold after a cut. */
export class History {
  #known = []
  /** Each with `isDone` once it was acknowledged, and `isSynced` once it has to last. */
  #writes = []
  /** For each lane, the writes that its `sync()` covers. */
  #covered = new Map()

  /** The newest write, if it was not acknowledged. */
  get unfinished() {
    const last = this.#writes.at(-1)
    return last?.isDone ? undefined : last
  }

  begin(write) {
    this.#writes.push(write)
  }

  finish(lane) {
    const write = this.#writes.findLast((each) => each.lane === lane)
    Object.assign(write, { isDone: true, isSynced: write.sync })
  }

  beginSync(lane) {
    this.#covered.set(
      lane,
      this.#writes.filter(({ isDone, isAbandoned }) => isDone && !isAbandoned),
    )
  }

  finishSync(lane) {
    for (const write of this.#covered.get(lane)) write.isSynced = true
  }

  /** The store was not closed in order, so no later `sync()` has to cover the writes so far. */
  abandon() {
    for (const write of this.#writes) write.isAbandoned = true
  }

  /** Throws unless the store may hold this. */
  judge(contents) {
    const ledger = new Ledger()
    ledger.settle(this.#known)
    for (const write of this.#writes) {
      ledger.begin(write)
      if (write.isSynced) ledger.acknowledge(write.lane)
    }
    assert.deepEqual(ledger.judge(contents), [])
  }

  /** Starts anew from these contents. Returns how many acknowledged writes were synced, and how many are lost. */
  settle(contents) {
    this.judge(contents)
    const found = new Map(contents)
    const accountedFor = new Set()
    let lost = 0
    for (const { versions, isDone } of this.#writes.toReversed()) {
      for (const [key, version] of versions) if ((found.get(key) ?? 0) === version) accountedFor.add(key)
      if (isDone && versions.some(([key]) => !accountedFor.has(key))) lost++
    }
    const synced = this.#writes.filter(({ isSynced }) => isSynced).length
    this.#known = contents
    this.#writes = []
    return { synced, lost }
  }
}
