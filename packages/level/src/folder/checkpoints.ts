import { statSync } from 'node:fs'
import { open, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { syncFolder, unlessGone } from '#disk'
import { type Manifest, encodeManifest, readManifest } from '../format/manifest.js'
import { exposeLogs } from './expose-logs.js'
import { isComplete } from './find-version.js'
import { OWN, list, logName, manifestName, readCurrent } from './listing.js'
import { type State, advanceState, writeState } from './state.js'

/**
 * Syncs the logs of a running LevelDB, and keeps the records that later show whether its files are whole. The store
 * works without those, so failing to write one, as on a full disk, fails no call.
 */
export class Checkpoints {
  /** LevelDB's number for the last write before it was opened. */
  firstSequence = 0

  readonly #folder: string
  readonly #state: State
  /** The log whose sync has failed. Linux then marks its pages as written, so a later sync proves nothing. */
  #failed: { log: number; error: unknown } | undefined

  private constructor(folder: string, manifest: number) {
    this.#folder = folder
    this.#state = { manifest, log: 0, logBytes: 0 }
  }

  /** For a store that LevelDB has just opened. */
  static async start(folder: string): Promise<Checkpoints> {
    const checkpoints = new Checkpoints(folder, (await readCurrent(folder)) ?? 0)
    await checkpoints.sync(true)
    // After a power failure, this shows that the logs are ours, and so that a hole in them lies in what was not synced.
    await writeState(folder, checkpoints.#state, true).catch(() => {})
    const manifest = await checkpoints.#readManifest()
    if (manifest.state === 'whole') checkpoints.firstSequence = manifest.version.lastSequence
    await checkpoints.#copy(manifest).catch(() => {})
    return checkpoints
  }

  /** The size of the newest log that was synced. While it grows, writes go to that log. */
  logSize(): number {
    return statSync(join(this.#folder, logName(this.#state.log)), { throwIfNoEntry: false })?.size ?? 0
  }

  /** Whether a log's sync has failed. Every later sync fails too, until LevelDB has turned that log into a table. */
  get isInDoubt(): boolean {
    return this.#failed !== undefined
  }

  /** For when LevelDB itself has synced the newest log, at this size. */
  noteSynced(logBytes: number): void {
    this.#state.logBytes = logBytes
    try {
      advanceState(this.#folder, this.#state)
    } catch {
      // An old state is still true.
    }
  }

  /**
   * Puts every log on stable storage, with its name. LevelDB syncs only its newest log, and never the folder for it. A
   * log that is gone has become a table, which LevelDB did sync.
   * @param whole - No write is under way and none has failed, so the newest log ends with a whole record.
   */
  async sync(whole: boolean): Promise<void> {
    const { logs } = await list(this.#folder)
    if (this.#failed && logs.includes(this.#failed.log)) throw this.#failed.error
    this.#failed = undefined
    let size = 0
    for (const log of logs) {
      size = await syncFile(join(this.#folder, logName(log))).catch((error: unknown) => {
        this.#failed = { log, error }
        throw error
      })
    }
    const state = this.#state
    const newest = logs.at(-1) ?? 0
    if (newest > state.log) {
      await syncFolder(this.#folder)
      state.log = newest
      state.logBytes = 0
    }
    if (whole && newest === state.log) state.logBytes = Math.max(state.logBytes, size)
    await writeState(this.#folder, state).catch(() => {})
  }

  /** For a store that LevelDB has just closed. Returns whether Kubo would find every write. */
  async finish(): Promise<boolean> {
    const exposed = await exposeLogs(this.#folder, this.#state.manifest).catch(() => undefined)
    const manifestBytes = await (exposed ? Promise.resolve(exposed) : this.#readManifest())
      .then((manifest) => this.#copy(manifest))
      .catch(() => undefined)
    await writeState(this.#folder, { ...this.#state, manifestBytes }).catch(() => {})
    return exposed !== undefined
  }

  #readManifest(): Promise<Manifest> {
    return readManifest(join(this.#folder, manifestName(this.#state.manifest)))
  }

  /** Returns the manifest's size, if it is sound. */
  async #copy(manifest: Manifest): Promise<number | undefined> {
    if (manifest.state !== 'whole' || !isComplete(manifest.version, await list(this.#folder), false)) return undefined
    await writeFile(join(this.#folder, OWN.manifestCopy), encodeManifest(manifest.version))
    return manifest.size
  }
}

/** Returns the file's size. */
async function syncFile(path: string): Promise<number> {
  const file = await unlessGone(open(path, 'r+'))
  if (!file) return 0
  try {
    const { size } = await file.stat()
    if (size > 0) await file.datasync()
    return size
  } finally {
    await file.close()
  }
}
