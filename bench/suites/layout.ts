import { ChecksumDatastore, type Datastore, NamespaceDatastore, type ReadOptions } from 'cairnstore'
import { declare } from 'cairnstore/kit'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import { LmdbDatastore } from 'cairnstore/lmdb'
import { keyOf, makeValues } from '../engines/data.js'
import { steadyRate } from '../engines/workloads.js'
import { type Figure, inTempFolder, interleave, ratio } from '../harness.js'

const SIZE = 1000
const REQUESTS = 10_000
/** The differences are smaller than the noise of a few rounds. */
const ROUNDS = 9

const BACK_ENDS = { LevelDB: LevelDatastore, LMDB: LmdbDatastore }
const VALUES = makeValues(SIZE)

class CountingDatastore extends MemoryDatastore {
  calls = 0

  protected override _get(key: string, options: ReadOptions): Uint8Array | undefined {
    this.calls++
    return super._get(key, options)
  }
}

function ratesOf(make: (folder: string) => Datastore, hasRecord: boolean): Promise<Record<'put' | 'get', number>> {
  return inTempFolder(async (folder) => {
    const backEnd = make(folder)
    declare(backEnd, { foreign: !hasRecord })
    await using store = new ChecksumDatastore(backEnd)
    await store.batch(VALUES.map((value, index) => ({ type: 'put', key: keyOf(index), value })))
    return {
      put: await steadyRate(1, (index) => store.put(keyOf(index % SIZE), VALUES[index % (SIZE - 1)] as Uint8Array)),
      get: await steadyRate(1, (index) => store.get(keyOf(index % SIZE))),
    }
  })
}

/** Any look at a layout record starts with a read of it. */
async function readsToOpenViews(): Promise<number> {
  const backEnd = new CountingDatastore()
  await using base = new ChecksumDatastore(backEnd)
  await base.open()
  backEnd.calls = 0
  for (let request = 0; request < REQUESTS; request++) await new NamespaceDatastore(base, `/${request}`).open()
  return backEnd.calls
}

/** What the layout record adds to a call, and to a namespace that is made for each request. */
export async function run(): Promise<Figure[]> {
  const figures: Figure[] = []
  for (const [name, BackEnd] of Object.entries(BACK_ENDS)) {
    const make = (folder: string): Datastore => new BackEnd(folder)
    const rates = await interleave({ checked: () => ratesOf(make, true), free: () => ratesOf(make, false) }, ROUNDS)
    for (const call of ['get', 'put'] as const) {
      const [checked, free] = [rates.checked, rates.free].map((rounds) => rounds.map((each) => each[call]))
      figures.push({
        ...ratio(`${name} ${call}, to the same with no record`, checked ?? [], free ?? []),
        atLeast: 0.95,
      })
    }
  }
  const name = `reads to open ${REQUESTS.toLocaleString('en-US')} namespaces`
  return [...figures, { name, value: await readsToOpenViews(), unit: 'reads', atMost: 0 }]
}
