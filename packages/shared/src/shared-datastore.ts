import {
  type CallOptions,
  ClosedError,
  type Datastore,
  InvalidArgumentError,
  type JobOptions,
  type JobResult,
  MaintenanceError,
  type MaintenanceOptions,
  type OpenOptions,
  type ReadOptions,
  type Report,
  type Traits,
  WrappingDatastore,
} from '#core'
import { type IndexRequest, type IndexRun, type IndexState, type IndexTask, declaredIndexes } from '#indexes'
import type { ChangesOptions, Message } from '#journal'
import {
  asDatastoreError,
  asRead,
  checkObject,
  checkSelection,
  checkStore,
  declare,
  drive,
  invalid,
  onAbort,
  runInEmptyContext,
  runOutsideContext,
  sliceOf,
} from '#kit'
import { type Asking, Caller } from './caller.js'
import { Connection } from './connection.js'
import { elect } from './election.js'
import { checkSameStack, factsOfStack } from './facts.js'
import { MeetingPlace } from './meeting-place.js'
import { DECLARE, type StackFacts } from './protocol.js'
import { type Seat, SharedDriver } from './shared-driver.js'

/** Options of `SharedDatastore`. */
export interface SharedOptions {
  /**
   * - `any`, the default: hold the stack if nobody does, and take over when its holder ends.
   * - `holder`: hold it, or be refused with `LockedError`.
   * - `guest`: never hold it. Without a holder, calls are a transient `IOError`.
   */
  role?: 'any' | 'holder' | 'guest' | undefined
  /** As the holder: how long a guest may be silent before it loses its lock, scans and snapshots. Default: 10,000. */
  guestTimeoutMs?: number | undefined
}

interface Settings {
  role: 'any' | 'holder' | 'guest'
  guestTimeoutMs: number
  isCommand: boolean
  standsIn?: boolean | undefined
  /** Of the other process that holds the stack. */
  holderPid?: number | undefined
}

const JOBS = ['check', 'scrub', 'gc']
/** A paced job is requested in parts of this length, since a takeover restarts the part that is under way. */
const PART_MS = 600_000
/** How often a paced job checks whether another job of this process is waiting, which the holder cannot see. */
const LOOK_EVERY_MS = 50
const insides = new WeakMap<Datastore, { driver: SharedDriver; settings: Settings }>()

/**
 * One stack for all the processes of a machine. The first to open it is its holder, and runs the calls of the others,
 * its guests. So each of them gets all that the stack promises to one process.
 */
export class SharedDatastore extends WrappingDatastore {
  /** The shared stack's traits. Reading them before the store is open builds a stack, but does not open it. */
  override readonly traits: Traits
  readonly online: readonly string[] = JOBS
  readonly dryRuns: readonly string[] = JOBS
  readonly #place: MeetingPlace
  readonly #build: () => Datastore
  readonly #settings: Settings
  readonly #seat: Seat = { holder: undefined, holderId: undefined }
  readonly #caller = new Caller((isTakeover) => runInEmptyContext(() => this.#reach(isTakeover, this.#reopening)))
  readonly #driver = new SharedDriver(this, this.#seat, this.#caller)
  #facts: StackFacts | undefined
  /** A stack that was built for its traits, and is the one to open. */
  #unopened: Datastore | undefined
  /** How to open the stack at a takeover. Its signal aborts as the store closes. */
  #reopening: OpenOptions = {}
  #stop: AbortController | undefined

  /**
   * @param directory - Where the processes meet. All that name one folder, however they spell it, share one stack.
   * @param build - Makes the stack, and does not open it. It is called again for each time that this process holds it.
   * A guest calls it too, to compare its stack with the holder's, unless its role is `guest`.
   */
  constructor(directory: string, build: () => Datastore, options: SharedOptions = {}) {
    if (typeof directory !== 'string' || directory === '' || directory.includes('\0')) {
      throw invalid('The directory', "a folder's path", directory || undefined)
    }
    if (typeof build !== 'function') throw invalid('build', 'a function that makes the stack', build)
    checkObject('options', options)
    const { role = 'any', guestTimeoutMs = 10_000 } = options
    if (!['any', 'holder', 'guest'].includes(role))
      throw new InvalidArgumentError('role must be "any", "holder" or "guest".')
    if (typeof guestTimeoutMs !== 'number' || !(guestTimeoutMs >= 100 && guestTimeoutMs < 2 ** 31)) {
      throw invalid('guestTimeoutMs', `a number from 100 to ${2 ** 31 - 1}`, guestTimeoutMs)
    }
    super([], { type: 'shared' })
    this.#place = new MeetingPlace(directory)
    this.#build = build
    this.#settings = { role, guestTimeoutMs, isCommand: false }
    const lazy = (['atomicBatch', 'durable', 'maxKeyBytes', 'maxValueBytes'] as const).map((name) => [
      name,
      { enumerable: true, get: () => this.#known().traits[name] },
    ])
    this.traits = Object.freeze(
      Object.defineProperties({ type: 'shared' }, Object.fromEntries(lazy) as PropertyDescriptorMap) as Traits,
    )
    const driver = this.#driver
    insides.set(this, { driver, settings: this.#settings })
    drive(this, driver)
    declare(this, {
      shared: true,
      checksExpect: true,
      checksRanges: true,
      wakesWatchers: true,
      slices: { jobs: JOBS },
      capture: async ({ maxBytes, spill, signal, onRelease }) => {
        const view = await driver.begin('snapshot', [{ maxBytes, spill: this.#seat.holder && spill }], { signal })
        onRelease(view.end)
        return view
      },
      remote: {
        hold: (kind, given, run) => driver.hold(kind, given, run),
        layers: () => this.#known().layers,
        local: () => this.local ?? (this.#unopened ??= this.#make()),
        layout: (nth, given) => ({
          read: (...args) => ask(this, 'layout', [nth, 'read', args], given),
          isVacant: (...args) => ask(this, 'layout', [nth, 'isVacant', args], given),
          replace: (...args) => ask(this, 'layout', [nth, 'replace', args], given),
        }),
        verifyStored: ({ prefix, ...given }) => ask(this, 'verifyStored', [prefix], given),
        backup: ({ compression, maxBytes, ...given }) =>
          asRead(this, [], given, () =>
            driver.stream('backup', [{ compression, maxBytes, plaintext: true }], { signal: given.signal }),
          ),
      },
    })
  }

  /** `undefined` until the store is open, and after it has closed. A guest that takes over becomes the holder. */
  get role(): 'holder' | 'guest' | undefined {
    return this.#stop && (this.#seat.holder ? 'holder' : 'guest')
  }

  /** The real stack, in the holder alone. It is for what is not part of the contract, such as a journal's `commit`. */
  get local(): Datastore | undefined {
    return this.#seat.holder?.stack
  }

  /**
   * The change stream of the stack's journal. At a takeover it goes on, unless it is then between two checkpoints.
   *
   * @param options - `journal` is the mount point of the one that is meant, if the stack has several, or a mount beside it.
   */
  async *changes(options: ChangesOptions & { journal?: string | undefined } = {}): AsyncIterable<Message> {
    await asRead(this, [], options, () => undefined)
    checkSelection('changes', options, ['from', 'prefix', 'live', 'deadlines', 'journal'])
    yield* this.#driver.changes(this.#place.directory, options)
  }

  /** This store's part in `readIndex`. Apps call `lookup`. */
  readIndex(request: IndexRequest, options: ReadOptions): Promise<IndexRun | string[]> {
    return asRead(this, [], options, () => this.#driver.readIndex(request, options))
  }

  /** This store's part in `manageIndexes`. */
  manageIndexes(task: IndexTask, options: CallOptions): Promise<IndexState[]> {
    return ask(this, 'manageIndexes', [task], options)
  }

  check(options: JobOptions = {}): Promise<JobResult> {
    return this.#job('check', options)
  }

  scrub(options: JobOptions = {}): Promise<JobResult> {
    return this.#job('scrub', options)
  }

  gc(options: JobOptions = {}): Promise<JobResult> {
    return this.#job('gc', options)
  }

  diskUsage(options: CallOptions = {}): Promise<number> {
    return ask(this, 'diskUsage', [], options)
  }

  protected override async _open({
    signal,
    createIfMissing,
    salvage,
    readOnly,
    dryRun,
    acceptLayout,
  }: OpenOptions & JobOptions): Promise<void> {
    const stop = new AbortController()
    // An earlier holder had the data. If it is missing at a takeover, fail instead of creating an empty store.
    this.#reopening = { createIfMissing: false, readOnly, signal: stop.signal }
    await this.#reach(false, { createIfMissing, signal, salvage, readOnly, acceptLayout, ...(dryRun && { dryRun }) })
    this.#stop = stop
    const add = this.#seat.holder || readOnly || dryRun ? [] : this.#ownIndexes().definitions
    if (add.length === 0) return
    await this.#driver.ask('manageIndexes', [{ add }], { signal }).catch(async (error: unknown) => {
      await this._close().catch(() => {})
      throw error
    })
  }

  protected override async _close(): Promise<void> {
    const closed = new ClosedError('The shared store is closed. Call open() to use it again.')
    try {
      await this.#caller.close(closed, () => this.#stop?.abort(closed))
    } finally {
      this.#stop = this.#seat.holder = undefined
    }
  }

  async #reach(isTakeover: boolean, options: OpenOptions): Promise<void> {
    options.signal?.throwIfAborted()
    const { role, isCommand, standsIn } = this.#settings
    const build = (): Datastore => {
      const stack = this.#unopened ?? this.#make()
      this.#unopened = undefined
      return stack
    }
    const onDeposed = (): void => void (this.#seat.holder = undefined)
    // A reader that took over would keep the next writer out.
    const staysGuest = this.#stop && ((isCommand && !standsIn) || options.readOnly)
    const bid = { ...this.#settings, role: staysGuest ? 'guest' : role, isTakeover, build, onDeposed } as const
    const peer = await runOutsideContext(() => elect(this.#place, bid, options)).catch((error: unknown) => {
      throw asDatastoreError(error, this.#place.directory, options.signal)
    })
    const holder = peer instanceof Connection ? undefined : peer
    if (peer instanceof Connection) await this.#introduce(peer)
    this.#facts = peer.facts
    this.#seat.holderId = peer.facts.id
    this.#settings.holderPid = holder ? undefined : peer.facts.pid
    this.#caller.attach(peer, holder !== undefined)
    // Only now, so that no call overtakes those that waited.
    this.#seat.holder = holder
  }

  /** The stack that this process would hold, unless it takes the holder's as it is. */
  #own(): Datastore | undefined {
    const { role, isCommand } = this.#settings
    return role === 'guest' || isCommand ? undefined : (this.#unopened ??= this.#make())
  }

  #ownIndexes(): ReturnType<typeof declaredIndexes> {
    const own = this.#own()
    return own ? declaredIndexes(own) : { definitions: [], spellings: [] }
  }

  async #introduce(connection: Connection): Promise<void> {
    try {
      const own = this.#own()
      if (!own) return
      checkSameStack(this.#place.directory, factsOfStack(own), connection.facts)
      const { definitions, spellings } = this.#ownIndexes()
      if (definitions.length > 0) connection.send([-1, DECLARE, spellings])
    } catch (error) {
      await connection.close()
      throw error
    }
  }

  #make(): Datastore {
    const stack = this.#build()
    checkStore('What build returns', stack)
    return stack
  }

  #known(): StackFacts {
    return (this.#facts ??= factsOfStack((this.#unopened ??= this.#make())))
  }

  async #job(name: string, options: JobOptions): Promise<JobResult> {
    const { dryRun, salvage, full, onProgress } = options
    const slice = sliceOf(this, options)
    const { prefix, cursor, maxBytesPerSecond, maxMs = Infinity } = slice.handOn(slice.from)
    const part = { prefix, cursor, maxBytesPerSecond, ...(slice.isPaced && { maxMs: Math.min(maxMs, PART_MS) }) }
    const noteEnd = ({ cursor: end }: Report): void => {
      if (end !== undefined) slice.stopAt(end)
    }
    const id = crypto.randomUUID()
    const giveWay = (): void => {
      if (slice.isAwaited()) this.#driver.ask('stopJob', [id], {}).catch(() => {})
    }
    const timer = slice.isPaced ? setInterval(giveWay, LOOK_EVERY_MS) : undefined
    try {
      const asking = { writes: true, awaitsAbort: true, onProgress }
      const report = await ask<Report>(this, 'job', [name, { dryRun, salvage, full, ...part }, id], options, asking)
      noteEnd(report)
      return { findings: report.findings, freedBytes: report.freedBytes, report }
    } catch (error) {
      if (error instanceof MaintenanceError) noteEnd(error.report)
      throw error
    } finally {
      clearInterval(timer)
    }
  }
}

/** Makes a request of the holder, in order with the store's calls. */
export async function ask<T>(
  store: SharedDatastore,
  method: string,
  args: unknown[],
  options: CallOptions,
  { onProgress, ...asking }: Asking & Pick<MaintenanceOptions, 'onProgress'> = {},
): Promise<T> {
  const { driver } = insides.get(store) as { driver: SharedDriver }
  // What the app's listener throws fails its job, and not the connection.
  const failed = new AbortController()
  const stopListening = onAbort(options.signal, (reason) => failed.abort(reason))
  const onNote: Asking['onNote'] = (note) => {
    try {
      if (!failed.signal.aborted) onProgress?.(note.progress)
    } catch (error) {
      failed.abort(error)
    }
  }
  try {
    // Only the sending is a call: the answer may take hours.
    const send = (): { answer: Promise<T> } => {
      const answer = driver.ask<T>(method, args, { ...asking, signal: failed.signal, onNote })
      answer.catch(() => {})
      return { answer }
    }
    return await (
      await asRead(store, [], options, send)
    ).answer
  } finally {
    stopListening()
  }
}

/**
 * Makes a store that is not yet open the command's. It never takes over from an app, and an app that must hold the stack waits for it.
 * @param standsIn - For a command that runs for ever: it takes over if no app does, and lets go when one comes.
 */
export function forCommand(store: SharedDatastore, standsIn?: boolean): SharedDatastore {
  Object.assign(insides.get(store)?.settings ?? {}, { isCommand: true, standsIn })
  return store
}

/** The id of the process that holds the stack, if the store is its guest. */
export function holderPidOf(store: Datastore): number | undefined {
  return insides.get(store)?.settings.holderPid
}

/** A guest of whichever process holds the folder's stack, for a program that cannot build that stack itself. */
export function guestOf(directory: string): SharedDatastore {
  const build = (): never => {
    throw new ClosedError(`What ${directory} holds is known only once the store is open.`)
  }
  return new SharedDatastore(directory, build, { role: 'guest' })
}
