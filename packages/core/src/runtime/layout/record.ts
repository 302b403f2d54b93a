import { breathe } from '../../async/pace.js'
import type { Awaitable } from '../../async/promises.js'
import { TaskQueue } from '../../async/task-queue.js'
import type { JobOptions } from '../../contract/capabilities.js'
import type { BatchOptions, Entry } from '../../contract/datastore.js'
import type { Driver } from '../../contract/driver.js'
import { ConflictError, CorruptError, IOError, LimitError, UnsupportedError } from '../../contract/errors.js'
import { RECORDS_PREFIX, compareKeys } from '../../contract/keys.js'
import {
  LAYOUT_KEY,
  type Layout,
  type LayoutEntry,
  type LayoutSite,
  RESTORE_MARKER_KEY,
  decodeLayout,
  encodeLayout,
} from '../../contract/layout.js'
import { around, boundsOfPrefix } from '../../contract/ranges.js'
import { keysOf } from '../../contract/writes.js'
import type { Member } from '../stack/member.js'

/** A back end's calls, past its guard. They throw only our own errors. */
export type Unguarded = Required<Pick<Driver, 'get' | 'write' | 'scan'>>

/** Room for some 500 namespaces with a wrapper each. Those that come later are sampled whenever they open. */
const MAX_RECORD_BYTES = 64 * 1024
const LEASE_MS = 1000
/** A back end that a dry run has opened must change no file for these reads. */
const ONLY_LOOKS: JobOptions = { dryRun: true }
const OWN_KEYS = [LAYOUT_KEY, RESTORE_MARKER_KEY]
/** A journal and a replica have these before they have anything else. */
const STATES = [`${RECORDS_PREFIX}/journal/head`, `${RECORDS_PREFIX}/replica`]

/** Reads and writes one back end's layout record, one step at a time. */
export class LayoutRecord implements LayoutSite {
  /** As last read. */
  entries: readonly LayoutEntry[] = []
  isDamaged = false
  /** The damage is the back end's, which cannot read the record at all, and whose own jobs report that. */
  isUnreadable = false
  /** When it was last read, or `-Infinity` if that failed for a passing cause. */
  readAt = -Infinity
  /** Other processes may add a wrapper that must see every write, so writers have to look again now and then. */
  leaseMs = 0
  readonly #member: Member
  readonly #backEnd: Unguarded
  readonly #onChange: (isByOthers: boolean) => void
  readonly #turns = new TaskQueue(1)
  #stored: Uint8Array | undefined
  #loading: Promise<void> | undefined

  constructor(member: Member, backEnd: Unguarded, onChange: (isByOthers: boolean) => void) {
    this.#member = member
    this.#backEnd = backEnd
    this.#onChange = onChange
  }

  get isKept(): boolean {
    const { store, declared, snapshotOf } = this.#member
    return !declared.foreign && !snapshotOf && store.traits.maxKeyBytes >= LAYOUT_KEY.length
  }

  /** For a back end that is opening. */
  forget(): void {
    const { store, declared } = this.#member
    this.leaseMs = declared.shared && store.traits.atomicBatch && this.isKept ? LEASE_MS : 0
    this.readAt = -Infinity
    this.isDamaged = false
    this.#take(undefined, [], false)
  }

  /** Calls that come while it is being read share that read, and so stay in their order. */
  load(): Promise<void> {
    return (this.#loading ??= this.#turns.run(() => this.#load()).finally(() => (this.#loading = undefined)))
  }

  async read(anew: boolean): Promise<Layout> {
    if (anew || this.readAt < 0) await this.load()
    const { entries, isDamaged, isKept, leaseMs } = this
    return { entries, isDamaged, isKept, leaseMs, open: [...(this.#member.wrappersAbove?.keys() ?? [])] }
  }

  async isVacant(prefix: string, spared: readonly string[]): Promise<boolean> {
    const states = prefix.includes(RECORDS_PREFIX) ? [] : STATES
    const isData = ({ key }: Entry): boolean => !OWN_KEYS.includes(key) && !states.some((end) => key.endsWith(end))
    for (const part of around(boundsOfPrefix(prefix), spared.toSorted(compareKeys))) {
      for await (const chunk of this.#backEnd.scan({ ...part, keysOnly: true, ordered: false, limit: 8 }, ONLY_LOOKS)) {
        if (chunk.some(isData)) return false
      }
    }
    return true
  }

  replace(seen: readonly LayoutEntry[], entries: readonly LayoutEntry[], wiped: readonly string[]): Promise<boolean> {
    return this.#turns.run(async () => {
      this.#member.checkWritable()
      if (this.#member.declared.shared) await this.#load()
      if (JSON.stringify(seen) !== JSON.stringify(this.entries)) return false
      // On shared data an empty record is still stored, so that other processes can tell it from one that a salvage
      // lost.
      const value = entries.length > 0 || this.leaseMs > 0 ? encodeLayout(entries) : undefined
      if (value && value.length > MAX_RECORD_BYTES) throw new LimitError('The layout record is full.')
      for (const prefix of wiped) await this.#wipe(prefix)
      if (!(await this.#save(value))) return false
      this.isDamaged = false
      this.#take(value, entries, false)
      return true
    })
  }

  async #load(): Promise<void> {
    const askedAt = performance.now()
    let stored: Uint8Array | undefined
    try {
      if (this.isKept) stored = await this.#backEnd.get(LAYOUT_KEY, ONLY_LOOKS)
      const entries = stored ? decodeLayout(stored, this.#member.store.traits.type) : []
      this.isDamaged = false
      this.readAt = askedAt
      this.#take(stored, entries, stored !== undefined)
    } catch (error) {
      if (!(error instanceof CorruptError || (error instanceof IOError && !error.transient))) throw error
      // What was known before stands.
      this.isDamaged = true
      this.isUnreadable = !stored
      this.readAt = askedAt
      this.#onChange(false)
    }
  }

  #take(stored: Uint8Array | undefined, entries: readonly LayoutEntry[], isByOthers: boolean): void {
    this.#stored = stored
    this.entries = entries
    this.#onChange(isByOthers)
  }

  async #wipe(prefix: string): Promise<void> {
    for await (const chunk of this.#backEnd.scan({ ...boundsOfPrefix(prefix), keysOnly: true }, {})) {
      const deletes = keysOf(chunk).flatMap((key) => (OWN_KEYS.includes(key) ? [] : { type: 'delete' as const, key }))
      await this.#backEnd.write(deletes, {}, 'batch')
      await breathe()
    }
  }

  async #save(value: Uint8Array | undefined): Promise<boolean> {
    const write = (options: BatchOptions): Awaitable<void> =>
      this.#backEnd.write(
        [value ? { type: 'put', key: LAYOUT_KEY, value: value.slice() } : { type: 'delete', key: LAYOUT_KEY }],
        { ...options, sync: true },
        'batch',
      )
    const { shared, checksExpect } = this.#member.declared
    const expect = shared && checksExpect && !this.isDamaged ? [{ key: LAYOUT_KEY, value: this.#stored }] : undefined
    try {
      await write(expect ? { expect } : {})
    } catch (error) {
      if (error instanceof ConflictError) return false
      // Some S3 servers honour no conditions.
      if (!expect || !(error instanceof UnsupportedError)) throw error
      await write({})
    }
    return true
  }
}
