import { ConflictError, type Expectation, LimitError, type Operation, compareKeys } from '#core'
import { type ExpectedRange, keysOf } from '#kit'
import { byteaArray, sizeInArray } from './bytea.js'
import { stateOf } from './failures.js'
import { USE_INDEX } from './reads.js'
import { BEGIN, COMMIT, type Run, type Statement, type Step, statement } from './round-trip.js'
import { lockNumber } from './session.js'

/** A message to the server holds under 1 GiB. */
const MAX_BATCH_BYTES = 768 * 1024 * 1024
/** A serialization failure, and a deadlock. */
const LOST_RACE = /^(40001|40P01)$/
const RACE_ATTEMPTS = 10

const SEPARATOR = Buffer.of(0xff)

const BE_DURABLE = `CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END`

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
 *
 * A range cannot be locked. So every batch takes one advisory lock: exclusively if it expects ranges, and otherwise
 * shared. If another batch could commit between the check of the ranges and the commit, a reader might see the two
 * batches in an impossible order.
 */
export class Writes {
  readonly #put: Statement
  readonly #delete: Statement
  readonly #upsert: Statement
  readonly #lock: Statement
  readonly #upsertIfExpected: Statement
  readonly #sweep: Statement
  readonly #startBesideOthers: Step
  readonly #startAlone: Step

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
        UNION ALL
        SELECT -place FROM unnest($5::bytea[], $6::bytea[], $7::bytea[], $8::int[])
          WITH ORDINALITY AS expected (first, past, keys, most, place)
        WHERE keys IS DISTINCT FROM (
          SELECT string_agg(key, decode('ff', 'hex') ORDER BY key) FROM (
            SELECT key FROM ${table} WHERE key >= first AND key < past AND value IS NOT NULL ORDER BY key LIMIT most
          ) listed
        )
        LIMIT 1
      ), written AS (${upsert(`${given} WHERE NOT EXISTS (SELECT FROM unmet)`)})
      SELECT place FROM unmet`)
    this.#sweep = statement(`DELETE FROM ${table} WHERE key = ANY ($1::bytea[]) AND value IS NULL`)
    const start = (lock: string): Step => [statement(`SELECT ${lock}(${lockNumber('ranges', table)}), ${BE_DURABLE}`)]
    this.#startBesideOthers = start('pg_advisory_xact_lock_shared')
    this.#startAlone = start('pg_advisory_xact_lock')
  }

  async write(
    run: Run,
    operations: readonly Operation[],
    expect?: readonly Expectation[],
    ranges: readonly ExpectedRange[] = [],
  ): Promise<void> {
    if (!expect) {
      await commit(run, [this.#startBesideOthers, ...this.#plainSteps(operations)])
      return
    }
    checkBatchSize([...operations, ...expect])
    const locked = byteaArray([...new Set(keysOf([...operations, ...expect]))].sort(compareKeys))
    const steps: Step[] = [
      ranges.length > 0 ? this.#startAlone : this.#startBesideOthers,
      [USE_INDEX],
      [this.#lock, locked],
      [this.#upsertIfExpected, ...columnsOf(outcomeOf(operations)), ...columnsOf(expect), ...columnsOfRanges(ranges)],
      [this.#sweep, locked],
    ]
    const [unmet] = await commit(run, steps, steps.length - 2)
    if (!unmet) return
    const place = Number(unmet[0])
    throw new ConflictError((place > 0 ? expect[place - 1]?.key : ranges[-place - 1]?.gte) ?? '/')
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

/** A range's keys are joined by a byte that UTF-8 never has. */
function columnsOfRanges(ranges: readonly ExpectedRange[]): (Buffer | string)[] {
  const joined = (keys: readonly string[]): Buffer =>
    Buffer.concat(keys.flatMap((key) => [SEPARATOR, Buffer.from(key)])).subarray(1)
  return [
    byteaArray(ranges.map(({ gte = '/' }) => gte)),
    byteaArray(ranges.map(({ lt = '0' }) => lt)),
    byteaArray(ranges.map(({ keys }) => (keys.length > 0 ? joined(keys) : undefined))),
    `{${ranges.map(({ keys }) => keys.length + 1).join()}}`,
  ]
}

/**
 * Runs the steps as one transaction, again if it loses a race, as it may with the app's own SQL on the table.
 * @param answer - The step that checks expectations. Without one, any isolation level gives the right result, so the
 * first try spends nothing on choosing it.
 */
async function commit(run: Run, steps: readonly Step[], answer?: number): ReturnType<Run> {
  for (let attempt = 1; ; attempt++) {
    try {
      if (answer === undefined && attempt === 1) return await run(steps)
      return await run([[BEGIN], ...steps, [COMMIT]], (answer ?? 0) + 1)
    } catch (error) {
      if (!LOST_RACE.test(stateOf(error) ?? '') || attempt === RACE_ATTEMPTS) throw error
    }
  }
}
