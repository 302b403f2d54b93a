import assert from 'node:assert/strict'
import { fork } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { mkdir } from 'node:fs/promises'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { type Datastore, usage } from 'cairnstore'
import { openRepository, openStore } from 'cairnstore/config'
import { MemoryDatastore } from 'cairnstore/level'
import { type Cost, measureChild } from '../child-process.js'
import { type Figure, ROUNDS, inTempFolder, interleave, ratio } from '../harness.js'
import { IDENTITY, createShop, recordOf } from '../repository/shop.js'
import { startSeaweedfs } from '../servers/seaweedfs.js'

const WRITING_MS = 3000
const VALUE_BYTES = 10_000
const COMMAND = new URL('../../../packages/cli/dist/main.js', import.meta.url)

/** Each starts a follower, and once that has its first backup, gives what stops it. */
const FOLLOWERS: Record<string, (folder: string, store: Datastore) => Promise<() => Promise<unknown>>> = {
  none: async () => async () => {},
  async 'in the app'(folder, store) {
    const [repository, stop] = [await openRepository(folder), new AbortController()]
    let following: Promise<void>
    await new Promise((onShipped) => void (following = repository.follow(store, { signal: stop.signal, onShipped })))
    return () => (stop.abort(), following)
  },
  async 'beside the app'(folder) {
    const child = fork(COMMAND, ['backup', folder, '--follow'], { stdio: ['ignore', 'ignore', 'pipe', 'ipc'] })
    await once(child.stderr as NodeJS.ReadableStream, 'data')
    return () => (child.kill('SIGINT'), once(child, 'exit'))
  },
}

/** Puts a second, with `width` under way at a time. All of them must then be in the repository. */
function writeRate(how: string, width: number): Promise<number> {
  return inTempFolder(async (folder) => {
    await createShop(folder)
    await using store = await openStore(folder)
    const stop = await (FOLLOWERS[how] as (typeof FOLLOWERS)[string])(folder, store)
    let writes = 0
    const end = performance.now() + WRITING_MS
    const writer = async (): Promise<void> => {
      while (performance.now() < end) await store.put(`/orders/${writes % 100_000}`, recordOf(writes++))
    }
    await Promise.all(Array.from({ length: width }, writer))
    await stop()
    if (how !== 'none') assert.equal(await changesIn(folder), writes)
    return (1000 * writes) / WRITING_MS
  })
}

async function changesIn(folder: string): Promise<number> {
  await using repository = await openRepository(folder)
  return (await repository.restore(new MemoryDatastore(), { at: 'latest', identities: [IDENTITY] })).changes
}

async function followingCosts(): Promise<Figure[]> {
  const figures: Figure[] = []
  for (const [name, width] of [
    ['one put at a time', 1],
    ['64 puts at once', 64],
  ] as const) {
    const contenders = Object.keys(FOLLOWERS).map((how) => [how, () => writeRate(how, width)] as const)
    const { none = [], ...followed } = await interleave(Object.fromEntries(contenders))
    for (const [how, rates] of Object.entries(followed)) {
      figures.push({ ...ratio(`${name}, followed ${how}: rate against no follower`, rates, none), atLeast: 0.9 })
    }
  }
  return figures
}

/** The most that a restore from S3 lacks, after a writer is killed at some point of a second. */
async function lostWithTheMachine(): Promise<Figure> {
  const { clientConfig, bucket, ...server } = await startSeaweedfs()
  const { endpoint, region, credentials } = clientConfig
  Object.assign(process.env, { BENCH_KEY_ID: credentials.accessKeyId, BENCH_SECRET: credentials.secretAccessKey })
  const lost: number[] = []
  try {
    for (let round = 0; round < ROUNDS; round++) {
      await inTempFolder(async (folder) => {
        const secrets = { accessKeyIdEnv: 'BENCH_KEY_ID', secretAccessKeyEnv: 'BENCH_SECRET' }
        await createShop(folder, { type: 's3', bucket, prefix: `round-${round}`, endpoint, region, ...secrets })
        const child = fork(new URL('../repository/writer.js', import.meta.url), [folder], {
          execArgv: ['--no-warnings'],
        })
        let writes = 0
        await once(
          child.on('message', (count: number) => (writes = count)),
          'message',
        )
        await sleep(5000 + (1000 * round) / (ROUNDS - 1))
        child.kill('SIGKILL')
        await once(child, 'exit')
        lost.push(Math.max(writes - (await changesIn(folder)), 0) / 1000)
      })
    }
  } finally {
    await server.stop()
  }
  return {
    name: 'machine lost at 1,000 writes a second: most that S3 lacks',
    value: Math.max(...lost),
    unit: 's',
    atMost: 2,
  }
}

async function createCopy(folder: string): Promise<void> {
  await mkdir(join(folder, 'copy'))
  await createShop(join(folder, 'copy'))
}

/** Half the data is there at the full backup, and half comes while the follower is away. */
function costsAt(megabytes: number): Promise<Record<string, Cost>> {
  const half = (megabytes * 1e6) / VALUE_BYTES / 2
  return inTempFolder(async (folder) => {
    const fill = async (prefix: string): Promise<void> => {
      await using store = await openStore(folder)
      for (let at = 0; at < half; at += 100) {
        await store.batch(
          Array.from({ length: 100 }, (_, more) => ({
            type: 'put',
            key: `${prefix}/${at + more}`,
            value: randomBytes(VALUE_BYTES),
          })),
        )
      }
    }
    await createShop(folder)
    await fill('/old')
    const backup = await measureChild('repository/step', 'follow', folder)
    await fill('/new')
    const backlog = await measureChild('repository/step', 'follow', folder)
    await createCopy(folder)
    const restore = await measureChild('repository/step', 'restore', folder)
    await using copy = await openStore(join(folder, 'copy'))
    assert.deepEqual([restore.count, (await usage(copy)).keys], [half, 2 * half])
    return { 'the full backup': backup, 'shipping the backlog': backlog, 'the restore': restore }
  })
}

async function memory(): Promise<Figure[]> {
  const [small, large] = [await costsAt(100), await costsAt(1000)]
  return Object.entries(large).flatMap(([step, { peakMb, idleMb, ms }]): Figure[] => [
    {
      name: `1 GB, ${step}: memory against 100 MB`,
      value: peakMb / (small[step] as Cost).peakMb,
      unit: 'x',
      atMost: 1.5,
    },
    { name: `1 GB, ${step}: memory over idle`, value: peakMb - idleMb, unit: 'MB', atMost: 256 },
    { name: `1 GB, ${step}: time`, value: ms / 1000, unit: 's' },
  ])
}

function restoreOfAnHour(): Promise<Figure> {
  return inTempFolder(async (folder) => {
    await createShop(folder)
    const hour = await measureChild('repository/hour', folder)
    await createCopy(folder)
    const { ms, count } = await measureChild('repository/step', 'restore', folder)
    assert.equal(count, hour.count)
    return { name: 'restoring an hour of 10 writes each second: time', value: ms / 1000, unit: 's' }
  })
}

export async function run(): Promise<Figure[]> {
  return [...(await followingCosts()), await lostWithTheMachine(), ...(await memory()), await restoreOfAnHour()]
}
