import CRC32 from 'crc-32'
import { base64ToString, stringToBase64 } from 'uint8array-extras'
import { CursorError, UnsupportedError } from '../../contract/errors.js'
import { kindOf, quote } from '../../contract/messages.js'

/** What a cursor is bound to. */
export interface Task {
  job: string
  dryRun: boolean
  /** Normalized. */
  prefix: string
  /** A checksum of the stack's shape, and of where its data lies. */
  stack: number
}

/** How far a task has come. Stores go by their place in the walk of the stack. */
export interface Standing {
  done: number[]
  at?: { store: number; position: string } | undefined
}

const VERSION = 1
/** The version, the rest as JSON in base64url, and a checksum of both. */
const FORM = /^job(\d+)\.([\w-]+)\.[\da-f]+$/
const MAX_LENGTH = 100_000

export function encodeJobCursor(task: Task, standing: Standing): string {
  return sealed(`job${VERSION}.${stringToBase64(JSON.stringify({ ...task, ...standing }), { urlSafe: true })}`)
}

export function readJobCursor(cursor: string): Task & Standing {
  if (typeof cursor !== 'string') throw new CursorError(`A cursor must be a string, not ${kindOf(cursor)}.`)
  const [, version, body] = (cursor.length <= MAX_LENGTH && FORM.exec(cursor)) || []
  if (!body || sealed(`job${version}.${body}`) !== cursor) {
    throw new CursorError(
      `${quote(cursor)} is not a job's cursor. Pass it on exactly as it came, or leave it out to start from the beginning.`,
    )
  }
  if (Number(version) === VERSION) return JSON.parse(base64ToString(body)) as Task & Standing
  throw new UnsupportedError(
    `The cursor has version ${version}, and this cairnstore reads version ${VERSION}. Start the job from the beginning.`,
  )
}

/** Throws unless the cursor was made for this task. */
export function decodeJobCursor(task: Task, cursor: string): Standing {
  const own = readJobCursor(cursor)
  const advice = 'Leave it out to start from the beginning. Nothing was run.'
  if (own.job !== task.job || own.dryRun !== task.dryRun || own.prefix !== task.prefix) {
    throw new CursorError(`The cursor comes from another job: ${describe(own)}, not ${describe(task)}. ${advice}`)
  }
  if (own.stack === task.stack) return own
  throw new CursorError(`The cursor comes from another stack, or this one was moved or changed since. ${advice}`)
}

function sealed(text: string): string {
  return `${text}.${(CRC32.str(text) >>> 0).toString(16)}`
}

function describe({ job, dryRun, prefix }: Task): string {
  return `${dryRun ? 'a dry run of ' : ''}${quote(job)}${prefix && ` beneath ${quote(prefix)}`}`
}
