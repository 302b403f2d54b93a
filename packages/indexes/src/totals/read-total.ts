import { CorruptError, type Datastore, type Expectation, type ReadOptions, UnsupportedError, snapshot } from '#core'
import { type ExpectedRange, boundsOfPrefix, checkEntriesRead, keysOf, quote, stackOf } from '#kit'
import type { Index } from '../format.js'
import { groupRoot, tallyIn } from './keys.js'
import { Tally } from './tally.js'

/** One scan of a group's range. */
interface Look {
  tally: Tally
  /** A back end reads one chunk at one instant, so a scan of a single chunk is consistent. */
  isOneChunk: boolean
}

/** A group's total at one instant. */
export async function readTotal(child: Datastore, index: Index, group: string, options: ReadOptions): Promise<Tally> {
  if (options.snapshot !== undefined) return (await look(child, index, group, options)).tally
  const first = await look(child, index, group, options, { stopsEarly: true })
  // Expiry may have hidden whole chunks, so one chunk here can be several beneath. A second scan must then agree.
  const second =
    first.isOneChunk && stackOf(child).expires ? await look(child, index, group, options, { stopsEarly: true }) : first
  if (second.isOneChunk && second.tally.plus(first.tally, -1n).isZero) return first.tally
  const view = await snapshot(child, options).catch((error: unknown) => {
    if (!(error instanceof UnsupportedError)) throw error
  })
  return (await look(view ?? child, index, group, options).finally(() => view?.close())).tally
}

/** Like `readTotal`, for a transaction. It also returns what it read, for the commit to check. */
export async function noteTotal(
  child: Datastore,
  index: Index,
  group: string,
  options: ReadOptions,
): Promise<Look & { expect: Expectation[]; expectRanges: ExpectedRange[] }> {
  const expect: Expectation[] = []
  const seen = await look(child, index, group, options, { expect })
  return { ...seen, expect, expectRanges: [{ ...boundsOfPrefix(groupRoot(index, group)), keys: keysOf(expect) }] }
}

async function look(
  store: Datastore,
  index: Index,
  group: string,
  options: ReadOptions,
  { stopsEarly, expect }: { stopsEarly?: boolean; expect?: Expectation[] } = {},
): Promise<Look> {
  let [tally, chunks] = [Tally.NONE, 0]
  for await (const chunk of store.scan(boundsOfPrefix(groupRoot(index, group)), options)) {
    if (++chunks > 1 && stopsEarly) break
    for (const { key, value } of chunk) {
      const part = tallyIn(value)
      if (!part)
        throw new CorruptError(
          `A total of the index ${quote(index.definition.name)} is damaged. Run scrub to repair it.`,
        )
      tally = tally.plus(part)
      if (expect) checkEntriesRead(expect.push({ key, value }))
    }
  }
  return { tally, isOneChunk: chunks < 2 }
}
