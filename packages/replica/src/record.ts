import { stringToUint8Array, uint8ArrayToString } from 'uint8array-extras'
import { type CallOptions, CorruptError, type Datastore, type Operation, UnsupportedError } from '#core'
import { RECORDS_PREFIX, putOf, quote } from '#kit'

export const RECORD_KEY = `${RECORDS_PREFIX}/replica`
/**
 * Only a record with `ahead` has version 2. An older release, which would ignore `ahead`, then refuses that record and
 * still reads the others.
 */
const VERSIONS = [1, 2]

/** The changes after the token that the store may hold already. They are measured by their weight since the token. */
export interface Ahead {
  /** Up to here, the store holds all of them. */
  written: number
  /** Past here, it holds none. */
  begun: number
  /** Of the changes up to `begun`. */
  digest: string
}

/** What a replica keeps in its store. */
export interface ReplicaRecord {
  /** `undefined` until the first listing is complete. */
  token?: string | undefined
  /** Of the token, for `restore` to give a journal. A record with `ahead` has neither, and an older one may not. */
  watermark?: number | undefined
  id?: string | undefined
  ahead?: Ahead | undefined
  /** Set by `restore`. The store may have taken the app's writes since the token. */
  restored?: boolean | undefined
}

export function putRecord(store: Datastore, { token, watermark, id, ahead }: ReplicaRecord): Operation {
  const record = { version: VERSIONS[ahead ? 1 : 0], token, watermark, id, ahead }
  return putOf(store, { key: RECORD_KEY, value: stringToUint8Array(JSON.stringify(record)) })
}

/** Whether the store has a replica's record. A damaged record counts, so that `restart` can replace it. */
export function hasRecord(store: Datastore, options: CallOptions): Promise<boolean> {
  return store.has(RECORD_KEY, options).catch((error: unknown) => {
    if (error instanceof CorruptError) return true
    throw error
  })
}

export async function readRecord(store: Datastore, options: CallOptions): Promise<ReplicaRecord> {
  const stored = await store.get(RECORD_KEY, options)
  if (!stored) return {}
  const damaged = (cause?: unknown): CorruptError =>
    new CorruptError(`The replica's record ${quote(RECORD_KEY)} cannot be read. Replicate with restart.`, { cause })
  let record: (ReplicaRecord & { version?: unknown }) | null
  try {
    record = JSON.parse(uint8ArrayToString(stored)) as typeof record
  } catch (error) {
    throw damaged(error)
  }
  if (typeof record?.version !== 'number') throw damaged()
  const { version, token, watermark, id, ahead, restored } = record
  if (!VERSIONS.includes(version)) {
    throw new UnsupportedError(
      `The replica's record ${quote(RECORD_KEY)} has version ${version}, and this cairnstore reads versions ` +
        `${VERSIONS.join(' and ')}. Nothing was changed. Upgrade cairnstore.`,
    )
  }
  if (token !== undefined && typeof token !== 'string') throw damaged()
  if (version === 1) return { token, watermark, id, restored }
  if (token === undefined || ![ahead?.written, ahead?.begun].every(Number.isSafeInteger)) throw damaged()
  return { token, ahead, restored }
}
