/** The most entries in one chunk of a scan. */
export const CHUNK_ENTRIES = 1000

/** A chunk ends with the entry that takes it past this size. */
export const CHUNK_BYTES = 256 << 10
