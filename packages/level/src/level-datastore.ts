import { mkdir, readFile, readdir, realpath } from 'node:fs/promises'
import { join } from 'node:path'
import { ClassicLevel } from 'classic-level'
import {
  BaseDatastore,
  type Entry,
  type Finding,
  InvalidArgumentError,
  type JobResult,
  LockedError,
  type NativeSnapshot,
  type OpenOptions,
  type Operation,
  type Range,
  type ReadOptions,
  type WriteOptions,
  CorruptError,
} from '#core'
import { copyBytes, successor } from '#core/internal'
import { type FileLock, folderSize, lockFile, unlessGone } from '#disk'
import { userKey } from './format/internal-key.js'
import { readManifest } from './format/manifest.js'
import { verifyTable } from './format/table.js'

type Database = ClassicLevel<string, Uint8Array>
type Snapshot = ReturnType<Database['snapshot']> | undefined

/** A store in a LevelDB folder. */
export class LevelDatastore extends BaseDatastore {
  readonly online: readonly string[] = ['check', 'scrub', 'gc']
  readonly dryRuns: readonly string[] = ['check', 'scrub']
  readonly path: string
  #db!: Database
  #lock: FileLock | undefined

  constructor(path: string) {
    super({ type: 'level', atomicBatch: true, durable: true })
    this.path = path
  }

  async check(): Promise<JobResult> {
    return this.scrub()
  }

  async scrub(): Promise<JobResult> {
    const manifest = await readManifest(join(this.path, (await readFile(join(this.path, 'CURRENT'), 'utf8')).trim()))
    if (manifest.state !== 'whole') throw new CorruptError(`${this.path}: the manifest ${manifest.problem}`)
    const findings: Finding[] = []
    for (const { number, smallest, largest } of manifest.version.tables) {
      const file = `${String(number).padStart(6, '0')}.ldb`
      if ((await unlessGone(verifyTable(join(this.path, file)))) !== false) continue
      const range = { gte: userKey(smallest).toString(), lt: successor(userKey(largest).toString()) }
      findings.push({ message: `table ${file} fails its checksum`, repaired: false, file, range })
    }
    return { findings }
  }

  async gc(): Promise<JobResult> {
    const before = await this.diskUsage()
    await this.#db.compactRange('/', '0')
    return { freedBytes: Math.max(0, before - (await this.diskUsage())) }
  }

  diskUsage(): Promise<number> {
    return folderSize(this.path)
  }

  protected override async _open({ createIfMissing }: OpenOptions): Promise<void> {
    const names = (await unlessGone(readdir(this.path))) ?? []
    if (!names.includes('CURRENT') && (!createIfMissing || names.some((name) => !name.startsWith('.')))) {
      throw new InvalidArgumentError(`${this.path} holds no LevelDB store.`)
    }
    await mkdir(this.path, { recursive: true })
    this.#lock = await lockFile(join(this.path, 'cairnstore.lock'))
    if (!this.#lock) throw new LockedError(`${this.path} is in use.`)
    this.#db = new ClassicLevel(await realpath(this.path), { valueEncoding: 'view' })
    await this.#db.open()
  }

  protected override async _close(): Promise<void> {
    await this.#db.close()
    await this.#lock?.release()
  }

  protected _get(key: string, options: ReadOptions): Uint8Array | undefined {
    const value = this.#db.getSync<Buffer, Uint8Array>(Buffer.from(key), {
      keyEncoding: 'buffer',
      snapshot: options.snapshot as Snapshot,
    })
    return value && copyBytes(value)
  }

  protected _batch(operations: readonly Operation[], { sync = false }: WriteOptions): Promise<void> {
    return this.#db.batch(
      operations.map((each) => (each.type === 'put' ? each : { type: 'del', key: each.key })),
      { sync },
    )
  }

  protected override _sync(): Promise<void> {
    return this.#db.del('/', { sync: true })
  }

  protected async *_scan(
    { gte = '/', lt = '0', reverse = false }: Range,
    options: ReadOptions,
  ): AsyncGenerator<Entry[]> {
    const iterator = this.#db.iterator({ gte, lt, reverse, snapshot: options.snapshot as Snapshot })
    try {
      for (let rows; (rows = await iterator.nextv(1000)).length > 0;)
        yield rows.map(([key, value]) => ({ key, value: copyBytes(value) }))
    } finally {
      await iterator.close()
    }
  }

  protected override _snapshot(): NativeSnapshot {
    return this.#db.snapshot()
  }
}
