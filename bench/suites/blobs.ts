import assert from 'node:assert/strict'
import type { Datastore } from 'cairnstore'
import { BlobDatastore } from 'cairnstore/blobs'
import { PIECE, PIECE_BYTES, type Place, backEndAt } from '../blobs/back-ends.js'
import { measureChild } from '../child-process.js'
import { type Figure, inParallel, inTempFolder, interleave, median, rateOf, ratio } from '../harness.js'
import { startSeaweedfs } from '../servers/seaweedfs.js'

/** Runs `work` on a place that is new and empty. */
type InPlace = <T>(work: (place: Place) => Promise<T>) => Promise<T>

/** In MB a second. */
interface Rates {
  write: number
  read: number
}

/** As many calls as a blob has under way. */
const WIDTH = 4

/** Streams blobs beside the child's own puts and gets of pieces. Then moves 5 GB, or 1 GB on S3, and watches memory. */
export async function run(): Promise<Figure[]> {
  const figures: Figure[] = []
  for (const type of ['level', 'flatfs'] as const) {
    figures.push(...(await measure(type, (work) => inTempFolder((folder) => work({ type, folder })), 512, 5e9)))
  }
  const server = await startSeaweedfs()
  try {
    const { clientConfig, bucket } = server
    let made = 0
    const inPlace: InPlace = (work) => work({ type: 's3', clientConfig, bucket, prefix: `blobs-${++made}` })
    return [...figures, ...(await measure('S3', inPlace, 128, 1e9))]
  } finally {
    await server.stop()
  }
}

async function measure(of: string, inPlace: InPlace, pieces: number, largeBytes: number): Promise<Figure[]> {
  const contender = (stream: typeof asBlob) => (): Promise<Rates> =>
    inPlace(async (place) => {
      await using child = backEndAt(place)
      await child.open()
      return await stream(child, pieces)
    })
  const { ours, child } = await interleave({ ours: contender(asBlob), child: contender(asValues) })
  const { peakMb, idleMb } = await inPlace((place) =>
    measureChild('blobs/in-and-out', JSON.stringify(place), String(largeBytes)),
  )
  const speeds = (['write', 'read'] as const).flatMap((step): Figure[] => {
    const [rates, peer] = [ours.map((each) => each[step]), child.map((each) => each[step])]
    return [
      { name: step, value: median(rates), unit: 'MB/s' },
      { ...ratio(`${step}, to the child's own rate`, rates, peer), atLeast: 0.7 },
    ]
  })
  const memory: Figure = {
    name: '5 GB in and out, or 1 GB on S3: memory over idle',
    value: peakMb - idleMb,
    unit: 'MB',
    atMost: 150,
  }
  return [...speeds, memory].map((figure) => ({ ...figure, of }))
}

async function asBlob(child: Datastore, pieces: number): Promise<Rates> {
  const blobs = new BlobDatastore(child)
  const megabytes = (pieces * PIECE_BYTES) / 1e6
  const write = await rateOf(megabytes, () => blobs.writeBlob('blob', Array<Uint8Array>(pieces).fill(PIECE)))
  let bytes = 0
  const read = await rateOf(megabytes, async () => {
    for await (const { length } of blobs.readBlob('blob')) bytes += length
  })
  assert.equal(bytes, pieces * PIECE_BYTES)
  return { write, read }
}

/** With a sync at the end, as a blob has, but with no checksum and no SHA-256. */
async function asValues(child: Datastore, pieces: number): Promise<Rates> {
  const keyOf = (index: number): string => `/pieces/${String(index).padStart(8, '0')}`
  const megabytes = (pieces * PIECE_BYTES) / 1e6
  const write = await rateOf(megabytes, async () => {
    await inParallel(pieces, WIDTH, (index) => child.put(keyOf(index), PIECE))
    await child.sync()
  })
  const read = await rateOf(megabytes, () =>
    inParallel(pieces, WIDTH, async (index) => assert.equal((await child.get(keyOf(index)))?.length, PIECE_BYTES)),
  )
  return { write, read }
}
