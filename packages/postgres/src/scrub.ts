import { isUtf8 } from 'node:buffer'
import { CorruptError, type Finding, type JobOptions, type JobResult } from '#core'
import { messageOf } from '#core/internal'
import { decodeKey } from './bytea.js'
import { stateOf } from './failures.js'
import { USE_INDEX } from './reads.js'
import { type Run, statement } from './round-trip.js'

const PAGE_ROWS = 1000
const NO_PRIVILEGE = '42501'
/** What the server gives for some damage, such as a pointer to a large value that leads nowhere. */
const INTERNAL_ERROR = 'XX000'
const NUL = Buffer.of(0)
const SLASH = 0x2f

const SURVEY = statement(`
  SELECT current_setting('data_checksums'),
    (SELECT extnamespace::regnamespace FROM pg_extension WHERE extname = 'amcheck'),
    (SELECT indexrelid::regclass FROM pg_index WHERE indrelid = $1::regclass AND indisprimary)`)

/** Has the server read every row, and verify the table and its index with amcheck if it can. */
export async function scrubTable(
  run: Run,
  table: string,
  options: JobOptions,
): Promise<Required<Omit<JobResult, 'freedBytes'>>> {
  const [[checksums, amcheck, index] = []] = await run([[SURVEY, table]])
  const findings: Finding[] = []
  const notes: string[] = []
  await readRows(run, table, findings, options)
  if (checksums !== 'on') notes.push('The server has no data checksums, so a changed byte in a value goes unnoticed.')
  if (!amcheck) {
    notes.push('amcheck is not installed, so the index was not verified. To install it: CREATE EXTENSION amcheck')
    return { findings, notes }
  }

  const verifyRows = statement(`
    SELECT format('Block %s, item %s: %s.', blkno, offnum, msg)
    FROM ${amcheck}.verify_heapam($1::regclass, check_toast => true) LIMIT ${PAGE_ROWS}`)
  const verifyIndex = statement(`SELECT ${amcheck}.bt_index_check($1::regclass, true)`)
  try {
    for (const [message] of await run([[verifyRows, table]])) findings.push({ message: message ?? '', repaired: false })
    if (index) findings.push(...(await mendIndex(run, () => run([[verifyIndex, index]]), index, options)))
  } catch (error) {
    if (stateOf(error) !== NO_PRIVILEGE) findings.push(findingFor(error))
    else notes.push('This role may not run amcheck, so the index was not verified. Grant it EXECUTE on its functions.')
  }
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

async function readRows(run: Run, table: string, findings: Finding[], options: JobOptions): Promise<void> {
  // Joining makes the server fetch and unpack a value, which its length alone does not.
  const read = `length(value || '\\x00')`
  const page = (column: string): string =>
    `SELECT encode(key, 'base64'), ${column} FROM ${table} WHERE key >= $1 ORDER BY key LIMIT ${PAGE_ROWS}`
  const [readPage, listPage] = [statement(page(read)), statement(page('0'))]
  const readRow = statement(`SELECT ${read} FROM ${table} WHERE key = $1`)

  /** Finds which rows of a page cannot be read. */
  const readOneByOne = async (from: Buffer): ReturnType<Run> => {
    const rows = await run([[USE_INDEX], [listPage, from]])
    for (const [column] of rows) {
      const key = decodeKey(column)
      await run([[USE_INDEX], [readRow, key]]).catch((error: unknown) => {
        findings.push({ ...findingFor(error), key: key.toString() })
      })
    }
    return rows
  }

  let from = Buffer.of()
  for (let done = 0, more = true; more;) {
    let rows
    try {
      rows = await run([[USE_INDEX], [readPage, from]]).catch((error: unknown) => {
        if (!isDamage(error)) throw error
        return readOneByOne(from)
      })
    } catch (error) {
      findings.push({ ...findingFor(error), range: { gte: from.toString() } })
      return
    }
    for (const [column, length] of rows) {
      const key = decodeKey(column)
      const fault = faultOf(key, length)
      if (fault) findings.push({ message: `${fault} No store wrote it.`, key: key.toString(), repaired: false })
    }
    from = Buffer.concat([decodeKey(rows.at(-1)?.[0]), NUL])
    more = rows.length === PAGE_ROWS
    options.onProgress?.({ done: (done += rows.length) })
  }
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
