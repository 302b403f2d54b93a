import {
  BaseDatastore,
  type BatchOptions,
  type CallOptions,
  type Entry,
  type Finding,
  type JobOptions,
  type JobResult,
  type NativeSnapshot,
  type OpenOptions,
  type Operation,
  type Range,
  type ReadOptions,
} from '#core'
import { type GroupCommit, asRead, declare, holdsProcessLock } from '#kit'
import { lockJobs, processLockOf, sizeOfTable, vacuum, withJobSession } from './jobs.js'
import { type JoinedWrite, joinedWrites } from './joined-writes.js'
import { type PostgresOptions, normalizeOptions } from './options.js'
import { Reads, dataVersion } from './reads.js'
import type { Run } from './round-trip.js'
import { scrubTable } from './scrub.js'
import { Server } from './server.js'
import { Snapshot } from './snapshot.js'
import { SoleWriters } from './sole-writers.js'
import { openTable, tableFaults } from './table.js'
import { Writes, checkBatchSize, sizeOf } from './writes.js'

/** An index entry holds 2,704 bytes, 12 of which are headers. */
const MAX_KEY_BYTES = 2692

/** The parts of an open store. */
interface Parts {
  server: Server
  /** As SQL spells it. */
  table: string
  reads: Reads
  writes: Writes
  joined: GroupCommit<JoinedWrite>
  soleWriters: SoleWriters
}

/**
 * A store in one PostgreSQL table, which any number of processes may share. Batches are atomic, every write is
 * committed durably, and `expect` holds against the writes of all processes.
 */
export class PostgresDatastore extends BaseDatastore {
  readonly online = ['check', 'scrub', 'gc']
  readonly dryRuns = ['check', 'scrub']

  readonly #options: PostgresOptions
  /** Set by `_open`, before which no other hook runs. */
  #parts!: Parts

  constructor(options: PostgresOptions) {
    super({ type: 'postgres', atomicBatch: true, durable: true, maxKeyBytes: MAX_KEY_BYTES })
    declare(this, {
      shared: true,
      checksExpect: true,
      checksRanges: true,
      dataVersion: () => asRead(this, [], {}, () => dataVersion(this.#parts.server.run)),
      checkOperations: checkBatchSize,
      tuning: { syncsBatches: true },
    })
    this.#options = normalizeOptions(options)
  }

  /** Verifies the table's columns, its primary key and its format version. */
  check(options: JobOptions = {}): Promise<JobResult> {
    return this.#job(options, async (run) => ({ findings: await this.#checkTable(run) }))
  }

  /** Reads every row. Where amcheck is installed, it verifies the table and its index, and rebuilds a damaged index. */
  scrub(options: JobOptions = {}): Promise<JobResult> {
    return this.#job(options, async (run) => {
      const findings = await this.#checkTable(run)
      return findings.length > 0 ? { findings } : scrubTable(run, this.#parts.table, options)
    })
  }

  /** Vacuums the table beside traffic. With `full: true` it rewrites the table, which shrinks it while all calls wait. */
  gc(options: JobOptions = {}): Promise<JobResult> {
    return this.#job(options, (run) => vacuum(run, this.#parts.table, this.#parts.server.where, options))
  }

  /** The bytes that the table and its index take up on the server. */
  diskUsage(options: CallOptions = {}): Promise<number> {
    return asRead(this, [], options, () => sizeOfTable(this.#runFor(options), this.#parts.table))
  }

  protected override async _open(options: OpenOptions): Promise<void> {
    const server = await Server.reach(this.#options)
    try {
      const table = await openTable(server, this.#options.table, options)
      declare(this, { processLock: await processLockOf(server, table) })
      const writes = new Writes(table)
      const joined = joinedWrites((operations) => writes.write(server.run, operations))
      this.#parts = {
        server,
        table,
        reads: new Reads(table),
        writes,
        joined,
        soleWriters: new SoleWriters(server, table),
      }
    } catch (error) {
      await server.close()
      throw error
    }
  }

  protected override async _close(): Promise<void> {
    await this.#parts.soleWriters.close()
    await this.#parts.server.close()
  }

  protected _get(key: string, options: ReadOptions): Promise<Uint8Array | undefined> {
    return this.#parts.reads.get(this.#runFor(options), key)
  }

  protected override _getMany(keys: readonly string[], options: ReadOptions): Promise<(Uint8Array | undefined)[]> {
    return this.#parts.reads.getMany(this.#runFor(options), keys)
  }

  protected override _has(key: string, options: ReadOptions): Promise<boolean> {
    return this.#parts.reads.has(this.#runFor(options), key)
  }

  protected _scan(range: Range, options: ReadOptions): AsyncIterable<Entry[]> {
    return this.#parts.reads.scan(this.#runFor(options), range)
  }

  protected _batch(operations: readonly Operation[], options: BatchOptions): Promise<void> {
    const { writes, joined, soleWriters } = this.#parts
    const { expect, expectRanges, signal, soleWriter } = options
    if (!expect?.[0] && !expectRanges) return joined.add({ operations, signal }, sizeOf(operations))
    const write = (run: Run): Promise<void> => writes.write(run, operations, expect, expectRanges)
    return soleWriter && expect?.[0]
      ? soleWriters.write(expect[0].key, soleWriter, write)
      : write(this.#runFor(options))
  }

  /** Every commit has waited for the server's disk already. */
  protected override _sync(): void {}

  protected override _snapshot(): Promise<NativeSnapshot> {
    return Snapshot.take(this.#parts.server)
  }

  #runFor({ snapshot, signal }: ReadOptions): Run {
    return snapshot instanceof Snapshot ? snapshot.run : this.#parts.server.runUnless(signal)
  }

  #job(options: JobOptions, job: (run: Run) => Promise<JobResult>): Promise<JobResult> {
    const { server, table } = this.#parts
    const hasLock = holdsProcessLock(this, options)
    return withJobSession(server, options.signal, async (session) => {
      // The job works on the connection that holds the lock, so both end together.
      if (!hasLock) await lockJobs(session, table, options.signal)
      return job(session.run)
    })
  }

  async #checkTable(run: Run): Promise<Finding[]> {
    const faults = await tableFaults(run, this.#parts.table, this.#parts.server.where)
    return faults.map((message) => ({ message, repaired: false }))
  }
}
