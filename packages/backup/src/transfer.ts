import { type CallOptions, CorruptError, type Datastore, type Entry, UnsupportedError } from '#core'
import { getEntries, keysOf, quote, sameValue, takesTtl } from '#kit'
import type { Contents } from './contents.js'
import { type Journal, isJournal, overlap } from './heads.js'
import { type Item, Kind } from './items.js'
import { type Keeper, fits, keepersOf } from './keepers.js'
import type { ProgressOptions } from './progress.js'
import { isCurrent } from './reached.js'
import { prepareRestore, writableKeepersOf } from './restore.js'
import { itemsOf } from './subject.js'

/** A restore whose backup is another store. Nothing is written on the way, so no value lies anywhere in clear. */
export interface Transfer {
  /** The paths of the source's journals whose history does not fit the target, and of those that have no heir at all. */
  histories: { dropped: string[]; headless: string[] }
  /** Fills the target, which it opens. */
  run(): Promise<void>
  /** Throws `CorruptError` unless this store, which is the target opened anew, holds just what the source does. */
  verify(target: Datastore, onProgress: (entries: number) => void): Promise<void>
}

interface TransferOptions extends ProgressOptions {
  signal: AbortSignal
  ignoreDeadlines: boolean
  /** Is shown every entry and record once, before anything is written. */
  onItems: (items: readonly Entry[], areRecords: boolean) => void
}

/** Reads all of a source that nobody writes to, and throws what the unopened target would refuse. */
export async function prepareTransfer(source: Datastore, target: Datastore, given: TransferOptions): Promise<Transfer> {
  const { onItems, ...options } = given
  const { signal } = options
  const keepers = keepersOf(source).filter(({ route }) => isCurrent(route))
  const heirsOf = ({ position }: Keeper, stack: Datastore): Keeper[] =>
    writableKeepersOf(stack).filter((heir) => isJournal(heir) && overlap(position, heir.position))
  const journals = keepers.filter(isJournal)
  const lost = journals.filter(
    ({ position }) => !writableKeepersOf(target).some((heir) => fits(position, heir.position)),
  )
  const heads = new Map<Keeper, Awaited<ReturnType<Journal['head']>>>()
  for (const keeper of journals) heads.set(keeper, await journalIn(keeper).head({ signal }))
  for (const heir of writableKeepersOf(target).filter(isJournal)) {
    const merged = journals.filter(({ position }) => overlap(position, heir.position))
    if (new Set(merged.map((keeper) => heads.get(keeper)?.watermark)).size < 2) continue
    throw new UnsupportedError(`${heir.route.path} would take the place of several journals whose heads differ.`)
  }

  let isFirst = true
  const contents: { -readonly [Name in keyof Contents]: Contents[Name] } = {
    name: 'The old store',
    offset: 0,
    size: undefined,
    async *items(): AsyncGenerator<Item[]> {
      let areRecords = false
      contents.offset = 0
      for await (const items of itemsOf({ view: source, stack: source, at: (own) => own, keepers }, { signal })) {
        areRecords ||= items[0]?.kind === Kind.keeper
        for (const { key, value } of items) contents.offset += key.length + value.length
        if (isFirst && items[0]?.key) onItems(items, areRecords)
        yield items
      }
      isFirst = false
      contents.size = contents.offset
    },
  }
  const fill = await prepareRestore(contents, target, { ...options, replace: true, ignoreHead: true })
  return {
    histories: {
      dropped: lost.map(({ route }) => route.path),
      headless: lost.filter((keeper) => heirsOf(keeper, target).length === 0).map(({ route }) => route.path),
    },
    async run() {
      await fill()
      for (const [keeper, { watermark, id }] of heads) {
        for (const heir of heirsOf(keeper, target).map(journalIn)) {
          if ((await heir.head({ signal })).watermark >= watermark) continue
          await heir.commit([], { watermark, id }, { signal })
          // Nothing up to here can be undone, and a rollback must not seem to.
          await heir.finalize(watermark, { signal })
        }
      }
      await target.sync({ signal })
    },
    async verify(reopened, onProgress) {
      await compare(source, reopened, { signal }, onProgress)
      for (const [keeper, { watermark }] of heads) {
        for (const heir of heirsOf(keeper, reopened)) {
          if ((await journalIn(heir).head({ signal })).watermark === watermark) continue
          throw new CorruptError(`The new store is not whole: ${heir.route.path} lacks the head at ${watermark}.`)
        }
      }
    },
  }
}

function journalIn({ route }: Keeper): Journal {
  return route.store as unknown as Journal
}

/** The target was emptied first, so it has no key that the source lacks. */
async function compare(
  source: Datastore,
  target: Datastore,
  given: CallOptions,
  onProgress: (entries: number) => void,
): Promise<void> {
  const options = { ...given, withBlobs: true }
  let done = 0
  for await (const chunk of source.scan({ ordered: false }, options)) {
    const found = await getEntries(target, keysOf(chunk), options)
    for (const [at, { key, value, expiresAt }] of chunk.entries()) {
      const copy = found[at]
      const hasDeadline = copy?.expiresAt === expiresAt || (copy?.expiresAt === undefined && !takesTtl(target, key))
      if ((sameValue(value, copy?.value) && hasDeadline) || (expiresAt ?? Infinity) <= Date.now()) continue
      throw new CorruptError(`The new store is not whole: the key ${quote(key)} ${copy ? 'differs' : 'is missing'}.`)
    }
    onProgress((done += chunk.length))
  }
}
