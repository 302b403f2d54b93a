import { MeasureDatastore, WrappingDatastore, gc, scrub } from 'cairnstore'
import { MemoryDatastore } from 'cairnstore/level'

/** A store whose size and jobs the test controls. */
export class Sized extends WrappingDatastore {
  size = async () => 1234
  constructor() {
    super(new MemoryDatastore())
  }
  diskUsage(options) {
    return this.size(options)
  }
  async gc() {
    return { freedBytes: 500 }
  }
  async scrub() {
    return { findings: [{ message: 'torn', repaired: false }] }
  }
}

export const measured = (name?) => new MeasureDatastore(new Sized(), { name })

/** 3 puts of 10 bytes and 1 that fails, 2 gets of which 1 finds, 1 scan, 2 gcs and 1 scrub that fails. */
export async function work(store) {
  for (const key of ['/a', '/b', '/c']) await store.put(key, new Uint8Array(10))
  await store.put('/', new Uint8Array(10)).catch(() => {})
  await store.get('/a')
  await store.get('/missing')
  await store.query().toArray()
  await gc(store)
  await gc(store)
  await scrub(store).catch(() => {})
}
