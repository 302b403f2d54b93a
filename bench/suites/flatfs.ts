import { createHash, randomBytes } from 'node:crypto'
import { FsBlockstore } from 'blockstore-fs'
import { FlatfsDatastore, type FlatfsOptions } from 'cairnstore/flatfs'
import { toIpfsBlockstore } from 'cairnstore/ipfs'
import type { Blockstore } from 'interface-blockstore'
import { CID } from 'multiformats/cid'
import * as Digest from 'multiformats/hashes/digest'
import { type Figure, inParallel, inTempFolder, interleave, rateOf, ratio } from '../harness.js'

// Both are driven as blockstores, so ours pays for turning CIDs into keys as theirs does. With `sync: false` neither
// syncs: a put is a temporary file and a rename. By default ours syncs that file too.

const SIZES = [
  { name: '4 KB', bytes: 4 * 1024, count: 10_000 },
  { name: '256 KB', bytes: 256 * 1024, count: 1000 },
]
const WIDTHS = [
  { name: 'one at a time', width: 1 },
  { name: '64 at once', width: 64 },
]
const RAW = 0x55
const SHA2_256 = 0x12

type Rates = Map<string, number>

function cidOf(index: number): CID {
  return CID.createV1(RAW, Digest.create(SHA2_256, createHash('sha256').update(String(index)).digest()))
}

async function measure(store: Blockstore, cids: readonly CID[], block: Uint8Array): Promise<Rates> {
  const rates: Rates = new Map()
  const count = cids.length / WIDTHS.length
  const steps: Record<string, (cid: CID) => Promise<unknown>> = {
    put: async (cid) => store.put(cid, block),
    get: async (cid) => {
      let length = 0
      for await (const part of store.get(cid)) length += part.length
      if (length !== block.length) throw new Error(`Read ${length} bytes of ${block.length}.`)
    },
  }
  for (const [work, step] of Object.entries(steps)) {
    for (const [part, { name, width }] of WIDTHS.entries()) {
      const all = (): Promise<void> => inParallel(count, width, (index) => step(cids[part * count + index] as CID))
      rates.set(`${work}, ${name}`, await rateOf(count, all))
    }
  }
  const list = async (): Promise<void> => {
    let listed = 0
    for await (const { cid } of store.getAll()) if (cid.multihash.code === SHA2_256) listed++
    if (listed !== cids.length) throw new Error(`Listed ${listed} blocks of ${cids.length}.`)
  }
  return rates.set('listing', await rateOf(cids.length, list))
}

export async function run(): Promise<Figure[]> {
  const figures: Figure[] = []
  for (const { name, bytes, count } of SIZES) {
    const cids = Array.from({ length: count }, (_, index) => cidOf(index))
    const block = randomBytes(bytes)
    const flatfsWith = (options: FlatfsOptions) => (): Promise<Rates> =>
      inTempFolder(async (folder) => {
        await using store = new FlatfsDatastore(folder, options)
        await store.open()
        return await measure(toIpfsBlockstore(store), cids, block)
      })
    const { ours, byDefault, theirs } = await interleave({
      ours: flatfsWith({ sync: false }),
      byDefault: flatfsWith({}),
      theirs: () =>
        inTempFolder(async (folder) => {
          const store = new FsBlockstore(folder)
          await store.open()
          return measure(store, cids, block)
        }),
    })
    for (const work of ours[0]?.keys() ?? []) {
      const ratesOf = (rounds: Rates[]): number[] => rounds.map((rates) => rates.get(work) ?? NaN)
      const label = `flatfs to blockstore-fs, ${name}: ${work}`
      figures.push({ ...ratio(label, ratesOf(ours), ratesOf(theirs)), atLeast: 1 })
      if (work.startsWith('put')) figures.push(ratio(`${label}, each file synced`, ratesOf(byDefault), ratesOf(theirs)))
    }
  }
  return figures
}
