import { createHash } from 'node:crypto'
import type { Datastore } from '#core'
import { type RepositoryMark } from '#kit'
import type { Encrypt } from '../encryption.js'
import { writeFrames } from '../frames.js'
import { HEAD_KEY } from '../heads.js'
import { type Item, Kind, writeItems } from '../items.js'
import { DEFAULT_MAX_BYTES, originOf } from '../origin.js'
import { type ProgressOptions, tellProgress } from '../progress.js'
import { storedBackupOf } from './catalog.js'
import type { Followed } from './followed.js'
import { BACKUPS, BACKUP_RECORDS, type BackupRecord, type RunRecord, readToken, specKey, timedId } from './format.js'
import { checkStillOurs } from './ownership.js'
import { whileWriting } from './pins.js'
import { type Policy, ageOut, deleteAll } from './retention.js'
import { type Shelf, damaged } from './shelf.js'
import type { SavedBackup } from './types.js'

/** A store whose backups a repository takes, and how it stores them. */
export interface Job {
  store: Datastore
  mark: RepositoryMark
  encrypt: Encrypt
  spec: string | undefined
  policy: Policy | undefined
}

/** The run of shipments that goes on from a backup. `record` keeps up with the follower. */
export interface Following {
  followed: Followed
  run: string
  record: Readonly<RunRecord>
}

interface JournalHead {
  history: string
  head: { position: number; time?: number }
}

/** Saves a full backup, reads it back, and lists it. */
export function save(shelf: Shelf, job: Job, options: ProgressOptions, following?: Following): Promise<BackupRecord> {
  const id = timedId()
  const changes = following && { run: following.run, after: following.record.last }
  return whileWriting(shelf, { id, changes }, async (checkHeld) => {
    let record: BackupRecord
    try {
      record = await write(shelf, id, job, options, following)
      let bytes = 0
      for await (const piece of shelf.pieces(`${BACKUPS}/${id}`, record.pieces)) {
        tellProgress(options, {
          phase: 'verify',
          entries: record.entries,
          bytes: (bytes += piece.length),
          totalBytes: record.bytes,
        })
      }
      await verifySpec(shelf, record)
      await checkStillOurs(shelf, job.mark)
      checkHeld()
    } catch (error) {
      await deleteAll(shelf.toTidyUp(), `${BACKUPS}/${id}`).catch(() => {})
      throw error
    }
    await shelf.put(`${BACKUP_RECORDS}/${id}`, record)
    return record
  })
}

/** Applies `keep` after a backup that has succeeded. */
export async function finish(shelf: Shelf, { policy }: Job, record: BackupRecord): Promise<SavedBackup> {
  return { ...storedBackupOf(record), deleted: policy ? await ageOut(shelf, policy, record.id) : [] }
}

export async function verifySpec(shelf: Shelf, { id, spec }: BackupRecord): Promise<void> {
  if (spec === undefined) return
  const stored = await shelf.getPlain(specKey(id))
  if (!stored || sha256(stored) !== spec) throw damaged(specKey(id), stored ? 'fails its checksum' : 'is missing')
}

async function write(
  shelf: Shelf,
  id: string,
  job: Job,
  options: ProgressOptions,
  following?: Following,
): Promise<BackupRecord> {
  const { store, encrypt } = job
  const ended = new AbortController()
  const signal = AbortSignal.any([ended.signal, ...(shelf.signal ? [shelf.signal] : [])])
  const shipped = following && { ...following.record }
  const origin = originOf(store, { signal, maxBytes: DEFAULT_MAX_BYTES, compression: 'none' })
  let journal: JournalHead | undefined
  const done = { entries: 0, bytes: 0 }

  async function* items(): AsyncGenerator<Item[]> {
    let areRecords = false
    for await (const given of origin.items()) {
      // No changes are shipped for a store in memory beside the journal, so a later moment would have its old keys.
      yield given.filter(({ kind, key, value }) => {
        areRecords ||= kind === Kind.keeper
        if (areRecords && key === HEAD_KEY) journal = JSON.parse(new TextDecoder().decode(value)) as JournalHead
        if (areRecords || !key) return true
        if (following && !following.followed.records(key)) return false
        done.entries++
        return true
      })
    }
  }
  async function* counted(chunks: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
    for await (const chunk of chunks) {
      done.bytes += chunk.length
      tellProgress(options, { phase: 'backup', ...done })
      yield chunk
    }
  }
  try {
    // This call waits in line behind the snapshot, so the backup holds no write from after it.
    await origin.begun.then(() => store.getMany([], { signal }))
    const time = Date.now()
    const prefix = `${BACKUPS}/${id}`
    const { pieces, rest } = await shelf.putPieces(
      prefix,
      counted(encrypt(writeFrames(writeItems(items()), 'deflate', 'full'))),
    )
    await shelf.putPiece(prefix, pieces, rest)
    const spec = job.spec === undefined ? undefined : Buffer.from(job.spec)
    if (spec) await shelf.putPlain(specKey(id), spec)

    const record = { id, time, ...done, pieces: pieces + 1, spec: spec && sha256(spec) }
    // A restore may have given the journal another history just before the snapshot.
    if (!following || !shipped?.token || journal?.history !== readToken(shipped.token).history) return record
    const { position, time: written = 0 } = journal.head
    const changes = { run: following.run, after: shipped.last, position, prefix: following.followed.prefix }
    // A journal's times do not go back with the clock.
    return { ...record, time: Math.max(time, written, shipped.time), changes }
  } finally {
    ended.abort()
    await origin.close?.()
  }
}

function sha256(bytes: Uint8Array): string {
  return createHash('sha256').update(bytes).digest('hex')
}
