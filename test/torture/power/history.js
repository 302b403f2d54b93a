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
      this.#writes.filter(({ isDone }) => isDone),
    )
  }

  finishSync(lane) {
    for (const write of this.#covered.get(lane)) write.isSynced = true
  }

  /** Whether the key may be absent, and has had a put that need not have lasted. */
  hasUnsyncedFile(key) {
    let [mayBeAbsent, wasPut] = [!new Map(this.#known).has(key), false]
    for (const { versions, sync, isSynced } of this.#writes) {
      const version = new Map(versions).get(key)
      if (version === undefined) continue
      if (isSynced) [mayBeAbsent, wasPut] = [version === 0, false]
      else if (version === 0) mayBeAbsent = true
      else wasPut ||= !sync
    }
    return mayBeAbsent && wasPut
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
