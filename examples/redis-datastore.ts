// A third-party back end with expiry of its own, on Redis 7 or later. Other processes may use the same data.
//
// Each value is a Redis string with its own deadline, and a sorted set lists the keys. Redis runs a script as one step,
// which is what makes batches atomic and their conditions hold.

import { randomUUID } from 'node:crypto'
import {
  BaseDatastore,
  type BatchOptions,
  ConflictError,
  type Entry,
  type NativeSnapshot,
  type Operation,
  type Range,
  type ReadOptions,
} from 'cairnstore'
import { declare, entryOf, rangeAfter } from 'cairnstore/kit'
import { Redis, type RedisOptions } from 'ioredis'

/** Every script gets a view's name as its first argument. A snapshot's copies keep their deadlines in a hash. */
const COMMON = `
  local view, at = ARGV[1], 1
  local function arg() at = at + 1 return ARGV[at] end
  local function row(key)
    local value = redis.call('GET', view .. key)
    if not value then return {key} end
    return {key, value, redis.call('HGET', view .. ':deadlines', key) or redis.call('PEXPIRETIME', view .. key)}
  end`

const READ = `${COMMON}
  local rows = {}
  while at < #ARGV do rows[#rows + 1] = row(arg()) end
  return rows`

const SCAN = `${COMMON}
  local rows = {}
  for _, key in ipairs(redis.call(arg(), view .. ':keys', arg(), arg(), 'LIMIT', 0, 100)) do rows[#rows + 1] = row(key) end
  return rows`

const WRITE = `${COMMON}
  for _ = 1, tonumber(arg()) do
    local key, present, value = arg(), arg(), arg()
    if redis.call('GET', view .. key) ~= (present == '1' and value) then return key end
  end
  for _ = 1, tonumber(arg()) do
    local listed, unseen = redis.call('ZRANGEBYLEX', view .. ':keys', arg(), arg()), {}
    for _ = 1, tonumber(arg()) do unseen[arg()] = true end
    for _, key in ipairs(listed) do
      if (redis.call('EXISTS', view .. key) == 1) ~= (unseen[key] == true) then return key end
      unseen[key] = nil
    end
    if next(unseen) then return (next(unseen)) end
  end
  while at < #ARGV do
    local key, deadline, value = arg(), arg(), arg()
    if deadline == 'delete' then redis.call('DEL', view .. key) redis.call('ZREM', view .. ':keys', key)
    else
      if deadline == 'never' then redis.call('SET', view .. key, value)
      else redis.call('SET', view .. key, value, 'PXAT', deadline) end
      redis.call('ZADD', view .. ':keys', 0, key)
    end
  end`

/** It copies every key while the server waits, so it suits a small store. It also takes expired keys off the list. */
const COPY = `${COMMON}
  local copy = arg()
  for _, key in ipairs(redis.call('ZRANGE', view .. ':keys', 0, -1)) do
    local found = row(key)
    if found[2] then
      redis.call('SET', copy .. key, found[2])
      redis.call('HSET', copy .. ':deadlines', key, string.format('%d', found[3]))
      redis.call('ZADD', copy .. ':keys', 0, key)
    else redis.call('ZREM', view .. ':keys', key) end
  end`

const DROP = `${COMMON}
  for _, key in ipairs(redis.call('ZRANGE', view .. ':keys', 0, -1)) do redis.call('DEL', view .. key) end
  redis.call('DEL', view .. ':keys', view .. ':deadlines')`

type Row = [key: Buffer, value?: Buffer, deadline?: Buffer | number]
type Argument = string | number | Uint8Array
type Snapshot = NativeSnapshot & { view: string }

export class RedisDatastore extends BaseDatastore {
  readonly #name: string
  readonly #options: Pick<RedisOptions, 'host' | 'port' | 'password'>
  #redis!: Redis

  /** @param name - Starts each of its Redis keys. It must have no `/` or `:`. */
  constructor(name: string, options: Pick<RedisOptions, 'host' | 'port' | 'password'>) {
    super({ type: 'redis', atomicBatch: true })
    this.#name = name
    this.#options = options
    declare(this, { shared: true, checksExpect: true, checksRanges: true, expires: true })
  }

  protected override async _open(): Promise<void> {
    // A script that is sent again after a lost connection could be applied twice.
    this.#redis = new Redis({ ...this.#options, lazyConnect: true, retryStrategy: () => null }).on('error', () => {})
    await this.#redis.connect()
  }

  protected override _close(): void {
    this.#redis.disconnect()
  }

  protected async _get(key: string, options: ReadOptions): Promise<Uint8Array | undefined> {
    return (await this._getEntries([key], options))[0]?.value
  }

  protected override async _getEntries(keys: readonly string[], options: ReadOptions): Promise<(Entry | undefined)[]> {
    return (await this.#run<Row[]>(READ, options, keys)).map(toEntry)
  }

  protected async *_scan(range: Range, options: ReadOptions): AsyncGenerator<Entry[]> {
    for (let rest = range; ;) {
      const [from, to] = boundsOf(rest)
      const asked = range.reverse ? ['ZREVRANGEBYLEX', to, from] : ['ZRANGEBYLEX', from, to]
      const rows = await this.#run<Row[]>(SCAN, options, asked)
      const last = rows.at(-1)
      if (!last) return
      yield rows.flatMap((row) => toEntry(row) ?? [])
      rest = rangeAfter(rest, last[0].toString())
    }
  }

  protected async _batch(operations: readonly Operation[], options: BatchOptions): Promise<void> {
    const { expect = [], expectRanges = [] } = options
    const conflict = await this.#run<Buffer | null>(WRITE, {}, [
      ...[expect.length, ...expect.flatMap(({ key, value }) => [key, value ? 1 : 0, value ?? ''])],
      expectRanges.length,
      ...expectRanges.flatMap((range) => [...boundsOf(range), range.keys.length, ...range.keys]),
      ...operations.flatMap((each) => {
        if (each.type === 'delete') return [each.key, 'delete', '']
        const { key, value, expiresAt = Infinity } = each
        // Redis keeps a key through the millisecond that it is given, and takes none that is not a 64-bit count.
        return [key, expiresAt > Number.MAX_SAFE_INTEGER ? 'never' : Math.max(expiresAt - 1, 1), value]
      }),
    ])
    if (conflict) throw new ConflictError(conflict.toString())
  }

  protected override async _snapshot(): Promise<Snapshot> {
    const view = `${this.#name}:${randomUUID()}`
    await this.#run(COPY, {}, [view])
    return { view, close: () => this.#run(DROP, { snapshot: { view } }, []) }
  }

  #run<T>(script: string, { snapshot }: ReadOptions, args: readonly Argument[]): Promise<T> {
    const view = (snapshot as Snapshot | undefined)?.view ?? this.#name
    const sent = args.map((each) => (typeof each === 'object' ? Buffer.from(each) : each))
    return this.#redis.callBuffer('EVAL', [script, 0, view, ...sent]) as Promise<T>
  }
}

function boundsOf({ gte, lt }: Range): [string, string] {
  return [gte === undefined ? '-' : `[${gte}`, lt === undefined ? '+' : `(${lt}`]
}

function toEntry([key, value, deadline]: Row): Entry | undefined {
  const last = Number(String(deadline))
  return value && entryOf(key.toString(), new Uint8Array(value), last < 0 ? Infinity : last + 1)
}
