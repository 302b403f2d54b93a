import type { Entry, Operation } from '#core'

const MAX_ITEMS = 256
const MAX_BYTES = 8 * 1024 * 1024

/** The items in groups that are small enough to hold in memory. An item that is large by itself ends its group. */
export async function* inBatches<T>(items: AsyncIterable<T>, sizeOf: (item: T) => number): AsyncGenerator<T[]> {
  let batch: T[] = []
  let bytes = 0
  for await (const item of items) {
    batch.push(item)
    bytes += sizeOf(item)
    if (batch.length < MAX_ITEMS && bytes < MAX_BYTES) continue
    yield batch
    batch = []
    bytes = 0
  }
  if (batch.length > 0) yield batch
}

export function asPut({ key, value }: Entry): Operation {
  return { type: 'put', key, value }
}
