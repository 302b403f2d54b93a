import { ConflictError, type Expectation, LimitError, type Operation, compareKeys } from '#core'
import { keysOf } from '#kit'
import { byteaArray, sizeInArray } from './bytea.js'
import { stateOf } from './failures.js'
import { USE_INDEX } from './reads.js'
import { BEGIN, COMMIT, type Run, type Statement, type Step, statement } from './round-trip.js'

/** A message to the server holds under 1 GiB. */
const MAX_BATCH_BYTES = 768 * 1024 * 1024
/** A serialization failure, and a deadlock. */
const LOST_RACE = /^(40001|40P01)$/
const RACE_ATTEMPTS = 10

const BE_DURABLE = statement(
  `SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'`,
)

/** How many bytes these take on their way to the server. */
export function sizeOf(items: readonly { key: string; value?: Uint8Array | undefined }[]): number {
  return items.reduce((sum, { key, value }) => sum + sizeInArray(key) + sizeInArray(value), 0)
}

/** Refuses a batch that does not fit in one statement. */
export function checkBatchSize(items: Parameters<typeof sizeOf>[0]): void {
  if (items.length < 2) return
  const size = sizeOf(items)
  if (size > MAX_BATCH_BYTES) {
    throw new LimitError(`The batch takes ${size} bytes, over the limit of ${MAX_BATCH_BYTES} on PostgreSQL. Split it.`)
  }
}

/**
 * Writes to one table, a batch in one round trip.
 *
 * Only a row can be locked, so a key that is absent or being deleted gets a row with a null value, which is swept away
 * before the commit. A batch locks all of its rows in one pass, in key order, so batches never deadlock.
 */
export class Writes {
  readonly #put: Statement
  readonly #delete: Statement
  readonly #upsert: Statement
  readonly #lock: Statement
  readonly #upsertIfExpected: Statement
  readonly #sweep: Statement

  constructor(table: string) {
    const upsert = (rows: string): string =>
      `INSERT INTO ${table} (key, value) ${rows} ON CONFLICT (key) DO UPDATE SET value = excluded.value`
    const given = 'SELECT * FROM unnest($1::bytea[], $2::bytea[])'
    this.#put = statement(upsert('VALUES ($1, $2)'))
    this.#delete = statement(`DELETE FROM ${table} WHERE key = $1`)
    this.#upsert = statement(upsert(given))
    // A row that meets the conflict is locked though it is not updated.
    this.#lock = statement(`${upsert('SELECT unnest($1::bytea[]), NULL')} WHERE false`)
    this.#upsertIfExpected = statement(`
      WITH unmet AS (
        SELECT place FROM unnest($3::bytea[], $4::bytea[]) WITH ORDINALITY AS expected (key, value, place)
        WHERE value IS DISTINCT FROM (SELECT value FROM ${table} AS stored WHERE stored.key = expected.key)
        LIMIT 1
      ), written AS (${upsert(`${given} WHERE NOT EXISTS (SELECT FROM unmet)`)})
      SELECT place FROM unmet`)
    this.#sweep = statement(`DELETE FROM ${table} WHERE key = ANY ($1::bytea[]) AND value IS NULL`)
  }

  async write(run: Run, operations: readonly Operation[], expect?: readonly Expectation[]): Promise<void> {
    if (!expect) {
      await commit(run, this.#plainSteps(operations))
      return
    }
    checkBatchSize([...operations, ...expect])
    const locked = byteaArray([...new Set(keysOf([...operations, ...expect]))].sort(compareKeys))
    const [unmet] = await commit(
      run,
      [
        [USE_INDEX],
        [this.#lock, locked],
        [this.#upsertIfExpected, ...columnsOf(outcomeOf(operations)), ...columnsOf(expect)],
        [this.#sweep, locked],
      ],
      2,
    )
    if (unmet) throw new ConflictError(expect[Number(unmet[0]) - 1]?.key ?? '')
  }

  #plainSteps(operations: readonly Operation[]): Step[] {
    const [only] = operations
    if (only && operations.length === 1) {
      const key = Buffer.from(only.key)
      if (only.type === 'delete') return [[USE_INDEX], [this.#delete, key]]
      return [[this.#put, key, Buffer.from(only.value.buffer, only.value.byteOffset, only.value.length)]]
    }
    const outcome = outcomeOf(operations)
    const upsert: Step = [this.#upsert, ...columnsOf(outcome)]
    const deleted = outcome.filter(({ value }) => value === undefined)
    return deleted.length === 0 ? [upsert] : [upsert, [USE_INDEX], [this.#sweep, byteaArray(keysOf(deleted))]]
  }
}

/** What each key holds after the operations, in key order. */
function outcomeOf(operations: readonly Operation[]): Expectation[] {
  const last = new Map(operations.map((each) => [each.key, each.type === 'put' ? each.value : undefined]))
  return Array.from(last, ([key, value]) => ({ key, value })).sort((a, b) => compareKeys(a.key, b.key))
}

function columnsOf(rows: readonly Expectation[]): [keys: Buffer, values: Buffer] {
  return [byteaArray(keysOf(rows)), byteaArray(rows.map(({ value }) => value))]
}

/**
 * Runs the steps as one transaction, again if it loses a race, as it may with the app's own SQL on the table.
 * @param answer - The step that checks expectations. Without one, any isolation level gives the right result, so the
 * first try spends nothing on choosing it.
 */
async function commit(run: Run, steps: readonly Step[], answer?: number): ReturnType<Run> {
  for (let attempt = 1; ; attempt++) {
    try {
      if (answer === undefined && attempt === 1) return await run([[BE_DURABLE], ...steps])
      return await run([[BEGIN], [BE_DURABLE], ...steps, [COMMIT]], (answer ?? 0) + 2)
    } catch (error) {
      if (!LOST_RACE.test(stateOf(error) ?? '') || attempt === RACE_ATTEMPTS) throw error
    }
  }
}
