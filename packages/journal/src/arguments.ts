import { type Datastore, LimitError, UnsupportedError } from '#core'
import { checkStore, checkType, invalid } from '#kit'
import { MAX_ID_LENGTH, MIN_PART_BYTES } from './records.js'

/** The least `maxKeyBytes` of a child. Every key of the journal's own records is shorter than this. */
const MIN_KEY_BYTES = 64

export function checkWatermark(watermark: number, least: number, name = 'watermark'): void {
  if (!Number.isSafeInteger(watermark) || watermark < least) {
    throw invalid(name, `a whole number, ${least} or more`, watermark)
  }
}

export function checkId(name: string, id: string | undefined): void {
  checkType(name, id, 'string')
  if (id !== undefined && id.length > MAX_ID_LENGTH) {
    throw new LimitError(`${name} has ${id.length} characters, over the limit of ${MAX_ID_LENGTH}.`)
  }
}

export function checkChild(child: Datastore): void {
  checkStore('A wrapped store', child)
  const { type, atomicBatch, maxKeyBytes, maxValueBytes } = child.traits
  if (!atomicBatch) {
    throw new UnsupportedError(
      `A journal needs atomic batches, which the ${type} store does not have. Put the journal over a store that ` +
        'has them.',
    )
  }
  if (maxKeyBytes < MIN_KEY_BYTES || maxValueBytes < MIN_PART_BYTES) {
    throw new UnsupportedError(
      `A journal needs keys of ${MIN_KEY_BYTES} bytes and values of ${MIN_PART_BYTES}, more than the ${type} store takes.`,
    )
  }
}
