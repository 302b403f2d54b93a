import type { Writable } from 'node:stream'
import {
  type CallOptions,
  CorruptError,
  type Datastore,
  type Entry,
  InvalidArgumentError,
  type ReadOptions,
  UnsupportedError,
  compareKeys,
  snapshot,
} from '#core'
import {
  type StandIn,
  asMaintenance,
  checkCount,
  checkStore,
  checkWhole,
  declarationsOf,
  keyAtTop,
  listenForDeadlines,
  quote,
  routesOf,
  sourceOfSnapshot,
} from '#kit'
import { checkDestination, writeTo } from './destination.js'
import { COMPRESSIONS, type Compression, writeFrames } from './frames.js'
import { END, type Item, Kind, writeItems } from './items.js'
import { type Keeper, type Position, encodePosition, fits, keepersOf } from './keepers.js'
import { type BackupSummary, type ProgressOptions, checkProgressOptions, tellProgress } from './progress.js'
import { isCurrent, shownRoutesOf } from './reached.js'
import { SpillDatastore } from './spill-datastore.js'

/** Options of `backup`. */
export interface BackupOptions extends ProgressOptions {
  /** Default: `none`. */
  compression?: Compression | undefined
  /** How much memory the old values of keys that change meanwhile may take, before they go to disk. Default: 16 MiB. */
  maxBytes?: number | undefined
}

/** What a backup reads. */
interface Subject {
  /** The backup's own snapshot, which gives the data. */
  view: Datastore
  /** Where deadlines and records come from: the store or, if that is a snapshot, what it was taken of. */
  stack: Datastore
  /** Options that read a store in `stack` as of the snapshot that was taken of it. */
  at: (options: CallOptions) => ReadOptions
  keepers: Keeper[]
}

const DEFAULT_MAX_BYTES = 16 * 1024 * 1024

/**
 * Saves the store as it is at the moment of the call, while it goes on serving reads and writes.
 *
 * @param destination - A file appears under its name only when it is complete and synced, and may replace an earlier
 * backup but nothing else. A stream is ended, or destroyed if the backup fails.
 */
export async function backup(
  store: Datastore,
  destination: string | Writable,
  options: BackupOptions = {},
): Promise<BackupSummary> {
  checkStore('The store', store)
  checkDestination(destination)
  checkProgressOptions(options)
  const { compression = 'none', maxBytes = DEFAULT_MAX_BYTES, onProgress, ...callOptions } = options
  checkCount('maxBytes', maxBytes)
  if (!COMPRESSIONS.includes(compression)) {
    throw new InvalidArgumentError(`compression must be ${COMPRESSIONS.map(quote).join(' or ')}.`)
  }

  // Nothing is awaited until the snapshot has been asked for.
  const failed = new AbortController()
  return asMaintenance([store], [options.signal, failed.signal], async (signal) => {
    const reading = { ...callOptions, signal }
    const { standIn } = declarationsOf(store)
    if (standIn) {
      const making = standIn.backup({ ...reading, compression, maxBytes })
      return relay(making, destination, { onProgress, signal }).finally(() => failed.abort())
    }
    const spill = new SpillDatastore()
    const taking = snapshot(store, { ...reading, maxBytes, spill }).then((view) => subjectOf(view))
    taking.catch(() => {})
    const summary = { entries: 0, bytes: 0 }
    async function* chunks(): AsyncGenerator<Buffer> {
      for await (const chunk of writeFrames(writeItems(itemsOf(await taking, reading, summary)), compression)) {
        summary.bytes += chunk.length
        tellProgress({ onProgress }, { phase: 'backup', ...summary })
        yield chunk
      }
    }
    try {
      await writeTo(destination, chunks(), signal)
      return summary
    } catch (error) {
      // The snapshot may still be waiting for a job.
      failed.abort(error)
      throw error
    } finally {
      // The spill goes first, which spares the snapshot deleting its keys one by one.
      await spill.remove().finally(() =>
        taking.then(
          ({ view }) => view.close(),
          () => {},
        ),
      )
    }
  })
}

/** Writes a backup that another process makes. */
async function relay(
  making: ReturnType<StandIn['backup']>,
  destination: string | Writable,
  options: ProgressOptions & { signal: AbortSignal },
): Promise<BackupSummary> {
  const pieces = await making
  const summary = { entries: 0, bytes: 0 }
  async function* chunks(): AsyncGenerator<Uint8Array> {
    for await (const { bytes, entries } of pieces) {
      Object.assign(summary, { entries, bytes: summary.bytes + bytes.length })
      tellProgress(options, { phase: 'backup', ...summary })
      yield bytes
    }
  }
  await writeTo(destination, chunks(), options.signal)
  return summary
}

function subjectOf(view: Datastore): Subject {
  let source = sourceOfSnapshot(view) as Pick<Subject, 'stack' | 'at'>
  for (let deeper; (deeper = sourceOfSnapshot(source.stack));) source = deeper
  // Chosen now, since a side of a mirror that is healed later was still behind at the snapshot.
  return { view, ...source, keepers: keepersOf(source.stack).filter(({ route }) => isCurrent(route)) }
}

/** The data, then each keeper's records. Counts the entries. */
async function* itemsOf(
  { view, stack, at, keepers }: Subject,
  options: { signal: AbortSignal },
  count: { entries: number },
): AsyncGenerator<Item[]> {
  await checkWhole(stack, options)
  for (const { store, path, span } of shownRoutesOf(stack)) {
    if (!span.exact || span.inner !== '' || !declarationsOf(store).standIn?.keepsRecords()) continue
    throw new UnsupportedError(
      `A backup from here would leave out the records within ${path}. Back up that store itself.`,
    )
  }
  const deadlines = new Map<string, number>()
  const routes = routesOf(stack)
  const listening = listenForDeadlines(options, (deadline, source) => {
    for (const route of routes) {
      const key = route.store === source?.store ? keyAtTop(route, source.key) : undefined
      if (key !== undefined) deadlines.set(key, Math.min(deadline, deadlines.get(key) ?? Infinity))
    }
  })
  for await (const chunk of inOrder(view.scan({}, listening))) {
    count.entries += chunk.length
    yield chunk.map(({ key, value }) => {
      const deadline = deadlines.get(key)
      deadlines.delete(key)
      return { kind: deadline === undefined ? Kind.entry : Kind.expiring, key, value, deadline }
    })
  }

  const saved: Position[] = []
  for (const { records, position } of keepers) {
    // The other side of a mirror has the same.
    if (saved.some((other) => fits(other, position))) continue
    saved.push(position)
    yield [{ kind: Kind.keeper, key: '', value: encodePosition(position) }]
    for await (const chunk of inOrder(records.read(at(options)))) {
      yield chunk.map(({ key, value }) => ({ kind: Kind.entry, key, value }))
    }
  }
  yield [END]
}

/** A store that lists its keys wrongly must fail the backup now, and not the restore on the day it is needed. */
async function* inOrder(chunks: AsyncIterable<Entry[]>): AsyncGenerator<Entry[]> {
  let last = ''
  for await (const chunk of chunks) {
    for (const { key } of chunk) {
      if (compareKeys(key, last) <= 0) {
        throw new CorruptError(
          `The store listed ${quote(key)} after ${quote(last)}. A scan must give each key once, in UTF-8 byte order.`,
        )
      }
      if (!key.startsWith('/') || key.endsWith('/')) {
        throw new CorruptError(`The store listed ${quote(key)}, which is not a key, so no store could take it back.`)
      }
      last = key
    }
    yield chunk
  }
}
