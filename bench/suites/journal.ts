import { randomBytes } from 'node:crypto'
import { type Operation, diskUsage, gc } from 'cairnstore'
import { BlockFollower, JournalDatastore } from 'cairnstore/journal'
import { LevelDatastore } from 'cairnstore/level'
import { type Figure, ROUNDS, inParallel, inTempFolder, interleave, millisecondsOf, rateOf, ratio } from '../harness.js'

const BLOCK_OPERATIONS = 100
const KEYS = 20_000
const VALUE_BYTES = 128
const noise = randomBytes(1024 * 1024)

const keyOf = (index: number): string => `/accounts/${String(index).padStart(10, '0')}`

function valueOf(index: number): Uint8Array {
  const start = (index * 131) % (noise.length - VALUE_BYTES)
  return noise.subarray(start, start + VALUE_BYTES)
}

/** The puts of one block, spread over a store of `keys` keys. */
function blockOf(number: number, keys = KEYS): (Operation & { type: 'put' })[] {
  return Array.from({ length: BLOCK_OPERATIONS }, (_, index) => {
    const serial = number * BLOCK_OPERATIONS + index
    return { type: 'put', key: keyOf((serial * 7919) % keys), value: valueOf(serial) }
  })
}

function withLevel<T>(work: (level: LevelDatastore) => Promise<T>): Promise<T> {
  return inTempFolder(async (folder) => {
    await using level = new LevelDatastore(folder)
    await level.open()
    return await work(level)
  })
}

function withJournal<T>(work: (journal: JournalDatastore) => Promise<T>): Promise<T> {
  return withLevel(async (level) => {
    await using journal = new JournalDatastore(level)
    await journal.open()
    return await work(journal)
  })
}

async function plainPuts(): Promise<Figure> {
  const count = 50_000
  const rate = (store: Pick<LevelDatastore, 'put'>): Promise<number> =>
    rateOf(count, () => inParallel(count, 64, (index) => store.put(keyOf(index), valueOf(index))))
  const { bare, journaled } = await interleave({ bare: () => withLevel(rate), journaled: () => withJournal(rate) })
  return ratio('put through a journal, 64 at once, against a bare put', journaled, bare)
}

/** Fills a journal, history included. Gives the function that times ten rollbacks of ten blocks. */
async function rollbacksOn(journal: JournalDatastore, keys: number): Promise<() => Promise<number>> {
  const height = keys / BLOCK_OPERATIONS
  for (let number = 0; number < height; number++) await journal.commit(blockOf(number, keys), { watermark: number })
  await gc(journal)
  return async () => {
    let total = 0
    for (let repeat = 0; repeat < 10; repeat++) {
      for (let number = height; number < height + 10; number++) {
        await journal.commit(blockOf(number + 10 * repeat, keys), { watermark: number })
      }
      total += await millisecondsOf(() => journal.rollbackTo(height - 1))
    }
    return total
  }
}

function rollbacks(): Promise<Figure> {
  return withJournal((one) =>
    withJournal(async (other) => {
      const contenders = { small: await rollbacksOn(one, 50_000), large: await rollbacksOn(other, 500_000) }
      const { small, large } = await interleave(contenders, 2 * ROUNDS + 1)
      return { ...ratio('time to roll back 10 blocks, on 500,000 keys against 50,000', large, small), atMost: 1.5 }
    }),
  )
}

/** With the default of 64 MiB, history fills up within the first third of the run. */
function diskUse(): Promise<Figure[]> {
  return withJournal(async (journal) => {
    const follower = new BlockFollower(journal, {
      apply(block, tx) {
        for (const { key, value } of blockOf(block.number)) tx.put(key, value)
      },
      confirmations: 12,
    })
    const sizes: number[] = []
    for (let number = 1; number <= 8000; number++) {
      await follower.handle({ number, hash: String(number), parentHash: String(number - 1) })
      if (number % 1000 > 0) continue
      await gc(journal)
      sizes.push(await diskUsage(journal))
    }
    const [half = NaN, whole = NaN] = [sizes[3], sizes[7]]
    return [
      {
        name: 'disk use under overwrites, after 8,000 blocks against 4,000',
        value: whole / half,
        unit: 'x',
        atMost: 1.1,
      },
      { name: 'disk use after 8,000 blocks', value: whole / 1e6, unit: 'MB' },
    ]
  })
}

export async function run(): Promise<Figure[]> {
  return [await plainPuts(), await rollbacks(), ...(await diskUse())]
}
