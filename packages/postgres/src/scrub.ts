import { isUtf8 } from 'node:buffer'
import { CorruptError, type Finding, type JobOptions, type JobResult } from '#core'
import { messageOf } from '#kit'
import { decodeKey } from './bytea.js'
import { NO_FUNCTION, NO_PRIVILEGE, stateOf } from './failures.js'
import { USE_INDEX } from './reads.js'
import { type Run, statement } from './round-trip.js'

const PAGE_ROWS = 1000
/** What to say if amcheck fails with one of these states. */
const AMCHECK_NOTES: Record<string, string> = {
  [NO_PRIVILEGE]: 'This role may not run amcheck, so the index was not verified. Grant it EXECUTE on the functions.',
  [NO_FUNCTION]:
    'amcheck is older than 1.3, so the index was not verified. To update it: ALTER EXTENSION amcheck UPDATE',
}
/** What the server gives for some damage, such as a pointer to a large value that leads nowhere. */
const INTERNAL_ERROR = 'XX000'
const NUL = Buffer.of(0)
const SLASH = 0x2f

const SURVEY = statement(`
  SELECT current_setting('data_checksums'),
    (SELECT extnamespace::regnamespace FROM pg_extension WHERE extname = 'amcheck'),
    (SELECT indexrelid::regclass FROM pg_index WHERE indrelid = $1::regclass AND indisprimary)`)

/** Has the server read every row, and verify the table and its index with amcheck if it can. */
export async function scrubTable(run: Run, table: string, options: JobOptions): Promise<JobResult> {
  const [[checksums, amcheck, index] = []] = await run([[SURVEY, table]])
  const findings: Finding[] = []
  const notes: string[] = []
  if (checksums !== 'on') notes.push('The server has no data checksums, so a changed byte in a value goes unnoticed.')
  if (amcheck && index) {
    const verifyRows = statement(`
      SELECT format('Block %s, item %s: %s.', blkno, offnum, msg)
      FROM ${amcheck}.verify_heapam($1::regclass, check_toast => true) LIMIT ${PAGE_ROWS}`)
    const verifyIndex = statement(`SELECT ${amcheck}.bt_index_check($1::regclass, true)`)
    try {
      const faults = await run([[verifyRows, table]])
      for (const [message] of faults) findings.push({ message: message ?? '', repaired: false })
      // Repair the index before `readRows`, which reads the rows through it.
      findings.push(...(await mendIndex(run, () => run([[verifyIndex, index]]), index, options)))
    } catch (error) {
      const note = AMCHECK_NOTES[stateOf(error) ?? '']
      if (note) notes.push(note)
      else findings.push(findingFor(error))
    }
  } else {
    notes.push('amcheck is not installed, so the index was not verified. To install it: CREATE EXTENSION amcheck')
  }
  await readRows(run, table, findings, options)
  return { findings, notes }
}

/** An index holds nothing that the table does not, so building it anew gives up no data. */
async function mendIndex(
  run: Run,
  verify: () => Promise<unknown>,
  index: string,
  { dryRun }: JobOptions,
): Promise<Finding[]> {
  const finding = await verify().then(() => undefined, findingFor)
  if (!finding || dryRun) return finding ? [finding] : []
  try {
    await run([[statement(`REINDEX INDEX ${index}`)]])
    await verify()
    return [{ message: `${finding.message} The index was rebuilt.`, repaired: true }]
  } catch (error) {
    return [{ message: `${finding.message} The index cannot be rebuilt: ${messageOf(error)}.`, repaired: false }]
  }
}

/**
 * The keys on a damaged page cannot be listed, so there is no stepping over it. The rest is then read from the other
 * end, and what lies between is reported as a range.
 */
async function readRows(run: Run, table: string, findings: Finding[], options: JobOptions): Promise<void> {
  const unread: Record<'gte' | 'lt', Buffer> = { gte: Buffer.of(), lt: Buffer.of(0xff) }
  let done = 0

  const page = (column: string, direction: string, limit: number): ReturnType<Run> => {
    const rows = `SELECT encode(key, 'base64'), ${column} FROM ${table} WHERE key >= $1 AND key < $2`
    return run([[USE_INDEX], [statement(`${rows} ORDER BY key ${direction} LIMIT ${limit}`), unread.gte, unread.lt]])
  }

  /** Gives the damage that stopped it, if any did. */
  const readFrom = async (direction: 'ASC' | 'DESC'): Promise<Finding | undefined> => {
    for (let singly = 0; ; singly--) {
      let rows
      try {
        // Joining makes the server fetch and unpack a value, which its length alone does not.
        rows = await page(`length(value || '\\x00')`, direction, singly > 0 ? 1 : PAGE_ROWS)
      } catch (error) {
        const finding = findingFor(error)
        if (singly <= 0) {
          singly = PAGE_ROWS
          continue
        }
        const keyAlone = await page('0', direction, 1).catch(findingFor)
        if (!Array.isArray(keyAlone)) return keyAlone
        rows = keyAlone
        findings.push({ ...finding, key: decodeKey(rows[0]?.[0]).toString() })
      }
      if (rows.length === 0) return undefined
      for (const [column, length] of rows) {
        const key = decodeKey(column)
        const fault = faultOf(key, length)
        if (fault) findings.push({ message: `${fault} No store wrote it.`, key: key.toString(), repaired: false })
      }
      const last = decodeKey(rows.at(-1)?.[0])
      if (direction === 'ASC') unread.gte = Buffer.concat([last, NUL])
      else unread.lt = last
      options.onProgress?.({ done: (done += rows.length) })
    }
  }

  const damage = await readFrom('ASC')
  if (!damage) return
  await readFrom('DESC')
  const range = { gte: unread.gte.toString(), lt: unread.lt.toString() }
  const message = `${damage.message} Keys in this range may be unreadable. Restore a backup.`
  findings.push({ message, range, repaired: false })
}

function faultOf(key: Buffer, length: string | null | undefined): string | undefined {
  if (key[0] !== SLASH || key.at(-1) === SLASH || !isUtf8(key))
    return `The row ${key.toString('hex')} has no valid key.`
  return length === null ? 'The row has a null value.' : undefined
}

function isDamage(error: unknown): boolean {
  return error instanceof CorruptError || stateOf(error) === INTERNAL_ERROR
}

/** Throws an error that does not mean damage. */
function findingFor(error: unknown): Finding {
  if (!isDamage(error)) throw error
  return { message: `${messageOf((error as Error).cause)}.`, repaired: false }
}
