import { PassThrough } from 'node:stream'
import { type BackupOptions, backup } from '#backup'
import {
  type BatchOptions,
  type CallOptions,
  type Datastore,
  IOError,
  type MaintenanceOptions,
  type Operation,
  type Range,
  type ReadOptions,
  type SnapshotOptions,
  check,
  diskUsage,
  gc,
  scrub,
  snapshot,
} from '#core'
import { type IndexRequest, type IndexTask, manageIndexes, readIndex } from '#indexes'
import type { ChangesOptions, Message } from '#journal'
import {
  type LayoutSite,
  Wait,
  type WriteMethod,
  forwardWrite,
  getEntries,
  layoutSiteOf,
  onAbort,
  preflight,
  stackOf,
  verifyStored,
} from '#kit'
import type { Holder } from './holder.js'
import { type StoreInfo, describe, findJournal } from './inspection.js'
import { type Note, type SentOptions, sentOptions } from './protocol.js'

/** One request, as its method sees it. */
export interface Call {
  holder: Holder
  options: CallOptions
  note: (note: Note) => void
  /** Keeps what the request has opened, under its id, until its signal aborts. */
  keep: (value: unknown) => void
  kept: <T>(id: number) => T
}

type Step = IteratorResult<unknown>

/** How much of a change stream goes in one reply, short of a checkpoint. */
const CHANGES_BYTES = 1024 * 1024

/** The jobs that are running for a guest, by the names that it gave them, and whether it has asked them to stop. */
const stopping = new Map<string | undefined, boolean>()

/** The guests' watchers that are waiting, by their names. */
const waits = new Map<string | undefined, Wait>()

const short = <Run>(run: Run): { lasts: false; run: Run } => ({ lasts: false, run })
/** Marks a read. It may be reading a snapshot, which is closed under it when the holder ends. */
const read = <Run>(run: Run): { lasts: false; reads: true; run: Run } => ({ lasts: false, reads: true, run })
/** Marks a request that may take long or stay open, and so is aborted when the holder ends. */
const lasting = <Run>(run: Run): { lasts: true; run: Run } => ({ lasts: true, run })

/** What a guest may ask of the stack. Each reaches the stack before it awaits, which keeps the guest's call order. */
export const METHODS = {
  get: read((call: Call, key: string, view?: number, sent?: SentOptions) =>
    storeOf(call, view).get(key, optionsOf(call, sent)),
  ),
  getMany: read((call: Call, keys: string[], view?: number, sent?: SentOptions) =>
    storeOf(call, view).getMany(keys, optionsOf(call, sent)),
  ),
  getEntries: read((call: Call, keys: string[], view?: number, sent?: SentOptions) =>
    getEntries(storeOf(call, view), keys, optionsOf(call, sent)),
  ),
  has: read((call: Call, key: string, view?: number, sent?: SentOptions) =>
    storeOf(call, view).has(key, optionsOf(call, sent)),
  ),
  readIndex: read((call: Call, request: IndexRequest, view?: number, sent?: SentOptions) =>
    readIndex(storeOf(call, view), request, optionsOf(call, sent)),
  ),
  write: short((call: Call, operations: Operation[], sent: SentOptions | undefined, method: WriteMethod) =>
    forwardWrite(call.holder.stack, operations, optionsOf(call, sent), method),
  ),
  sync: short(({ holder, options }: Call) => holder.stack.sync(options)),
  findJournal: short(
    ({ holder }: Call, directory: string, at?: string) => findJournal(holder.stack, directory, at).leftOut,
  ),
  layout: short(({ holder, options }: Call, nth: number, method: keyof LayoutSite, args: unknown[]) => {
    const sites = stackOf(holder.stack).layers.flatMap((layer) => layoutSiteOf(layer, options) ?? [])
    const site = sites[nth] as Record<keyof LayoutSite, (...all: unknown[]) => Promise<unknown>>
    return site[method](...args)
  }),
  ping: short(() => undefined),
  preflight: short((call: Call, operations: Operation[], sent: SentOptions) =>
    preflight(call.holder.stack, operations, optionsOf(call, sent)),
  ),

  scan: lasting(
    (call: Call, range: Range, view: number | undefined, lostAt: string | undefined, sent?: SentOptions) => {
      if (lostAt !== call.holder.facts.id) return stream(call, storeOf(call, view).scan(range, optionsOf(call, sent)))
      throw new IOError(`The holder of ${call.holder.directory} ended this scan, since its process was silent.`, {
        transient: true,
      })
    },
  ),
  changes: lasting((call: Call, { journal, ...options }: ChangesOptions & { journal?: string }, directory: string) => {
    const found = findJournal(call.holder.stack, directory, journal)
    return stream(call, upToCheckpoints(found.journal.changes({ ...options, ...call.options })))
  }),
  backup: lasting((call: Call, options: BackupOptions) => stream(call, backupOf(call, options))),
  /** Nothing is read ahead, so a slow guest costs the holder one chunk. */
  next: lasting(({ kept }: Call, id: number) => kept<AsyncIterator<unknown>>(id).next()),

  watch: lasting(({ options }: Call, name: string, pollMs: number) => {
    const wait = new Wait(pollMs)
    waits.set(name, wait)
    onAbort(options.signal, () => wait.wake())
    return wait.woken.finally(() => waits.delete(name))
  }),

  snapshot: lasting(async ({ holder, options, keep }: Call, limits: SnapshotOptions) => {
    const view = await snapshot(holder.stack, { ...options, ...limits })
    keep(view)
    onAbort(options.signal, () => void view.close().catch(() => {}))
  }),
  job: lasting(
    ({ holder, options, note }: Call, name: 'check' | 'scrub' | 'gc', given: MaintenanceOptions, id?: string) => {
      stopping.set(id, false)
      const all = { ...given, ...options, stopWhen: () => stopping.get(id) === true }
      const running = { check, scrub, gc }[name](holder.stack, { ...all, onProgress: (progress) => note({ progress }) })
      return running.finally(() => stopping.delete(id))
    },
  ),
  /** Has a job in slices return at its next step, with a cursor. */
  stopJob: short((_: Call, id: string) => Promise.resolve(stopping.has(id) && void stopping.set(id, true))),
  verifyStored: lasting(({ holder, options }: Call, prefix: string) =>
    verifyStored(holder.stack, { ...options, prefix }),
  ),
  manageIndexes: lasting(({ holder, options }: Call, task: IndexTask) => manageIndexes(holder.stack, task, options)),
  diskUsage: lasting(({ holder, options }: Call) => diskUsage(holder.stack, options)),
  describe: lasting(({ holder, options }: Call, measure: boolean): Promise<StoreInfo> =>
    describe(holder.stack, { ...options, measure, relativeTo: holder.directory }),
  ),
}

function storeOf({ holder, kept }: Call, view: number | undefined): Datastore {
  return view === undefined ? holder.stack : kept(view)
}

function optionsOf({ options }: Call, sent: SentOptions | undefined): ReadOptions & BatchOptions {
  if (!sent) return options
  const watcher = waits.get(sent.watch)
  return { ...options, ...sentOptions(sent), ...(watcher && { watcher }) }
}

/** Answers with the first step, and keeps the rest for `next`. */
function stream({ options, keep }: Call, source: AsyncIterable<unknown>): Promise<Step> {
  const iterator = source[Symbol.asyncIterator]()
  keep(iterator)
  onAbort(options.signal, () => void iterator.return?.().catch(() => {}))
  return iterator.next()
}

/** Groups messages so that a reply usually ends at a checkpoint, from which a guest can resume at the next holder. */
async function* upToCheckpoints(messages: AsyncIterable<Message>): AsyncGenerator<Message[]> {
  let some: Message[] = []
  let bytes = 0
  for await (const message of messages) {
    some.push(message)
    if (message.kind !== 'checkpoint') {
      for (const { key, value } of message.changes) bytes += key.length + (value?.length ?? 0)
      if (bytes < CHANGES_BYTES) continue
    }
    yield some
    some = []
    bytes = 0
  }
  if (some.length > 0) yield some
}

async function* backupOf(call: Call, options: BackupOptions): AsyncGenerator<{ bytes: Uint8Array; entries: number }> {
  const pipe = new PassThrough()
  let entries = 0
  const done = backup(call.holder.stack, pipe, {
    ...options,
    ...call.options,
    onProgress: (so) => (entries = so.entries),
  })
  done.catch(() => pipe.destroy())
  try {
    for await (const bytes of pipe as AsyncIterable<Buffer>) yield { bytes, entries }
  } finally {
    // If the backup failed, throw its error, which says more than the pipe's.
    await done
  }
}
