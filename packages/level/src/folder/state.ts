import { writeFileSync } from 'node:fs'
import { constants, open } from 'node:fs/promises'
import { join } from 'node:path'
import { UnsupportedError } from '#core'
import { unlessGone } from '#disk'
import { FormatError } from '../format/bytes.js'
import { RecordWriter, readRecords } from '../format/records.js'
import { OWN } from './listing.js'

const VERSION = 1

/**
 * What the store's files are known to have held, which LevelDB does not record. Files only grow, so an old state is
 * still true, and a lost one only tells less.
 */
export interface State {
  /** Every open starts a new manifest. If this is not the current one, another program has opened the store since. */
  manifest: number
  /** The manifest's size at a clean close. */
  manifestBytes?: number | undefined
  /** The newest log, and how much of it was on stable storage. */
  log: number
  logBytes: number
  /** Tables that failed their checksums, for `open` to verify however large the store is. */
  damaged?: number[] | undefined
}

export async function readState(folder: string): Promise<State | undefined> {
  const path = join(folder, OWN.state)
  let text: string | undefined
  await unlessGone(readRecords(path, (record) => void (text ??= record.toString()))).catch((error: unknown) => {
    // A sync rewrites the file in place, and may shorten it under a job that reads it. It then counts as torn.
    if (!(error instanceof FormatError)) throw error
  })
  if (text === undefined) return undefined
  if (!new RegExp(`^\\{"version":${VERSION}[,}]`).test(text)) {
    throw new UnsupportedError(
      `${path} is from a later version of cairnstore. Nothing was changed. Upgrade to open it.`,
    )
  }
  const { version, ...state } = JSON.parse(text) as State & { version: number }
  return state
}

/** Writes in place, which works on a full disk too. */
export async function writeState(folder: string, state: State, sync = false): Promise<void> {
  const bytes = encodeState(state)
  const file = await open(join(folder, OWN.state), constants.O_WRONLY | constants.O_CREAT)
  try {
    await file.writeFile(bytes)
    await file.truncate(bytes.length)
    if (sync) await file.sync()
  } finally {
    await file.close()
  }
}

/** `writeState` for a state whose numbers have only grown since it was written. It is quick enough for every synced write. */
export function advanceState(folder: string, state: State): void {
  writeFileSync(join(folder, OWN.state), encodeState(state), { flag: 'r+' })
}

function encodeState(state: State): Buffer {
  return new RecordWriter().frame(Buffer.from(JSON.stringify({ version: VERSION, ...state })))
}
