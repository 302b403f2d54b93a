// Kills a journal's writer and its replica with SIGKILL, at seeded moments. Needs the build.
// Usage: node test/journal/kills.js [--kills 200] [--seed 1]
import assert from 'node:assert/strict'
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { setTimeout as sleep } from 'node:timers/promises'
import { parseArgs } from 'node:util'
import { check } from 'cairnstore'
import { JournalDatastore } from 'cairnstore/journal'
import { LevelDatastore } from 'cairnstore/level'
import { replicate } from 'cairnstore/replica'
import { reservePorts } from '../../bench/dist/servers/ports.js'
import { SeededRandom } from '../../packages/testing/dist/seeded-random.js'
import { assertSame, assertWhole, dataOf } from './killed-chain.js'

const { values } = parseArgs({
  options: { kills: { type: 'string', default: '200' }, seed: { type: 'string', default: '1' } },
})
const kills = Number(values.kills)
const random = new SeededRandom(Number(values.seed))
const root = mkdtempSync(join(tmpdir(), 'cairnstore-kills-'))
const folders = { source: join(root, 'source'), replica: join(root, 'replica') }
const counts = { kills: 0, commit: 0, rollback: 0, gc: 0, tornRollback: 0, replica: 0, midListing: 0, converged: 0 }
const running = new Set()

/** Resolves once the process has its store open. */
async function start(script, ...args) {
  const child = fork(new URL(script, import.meta.url), args, { stdio: ['ignore', 'pipe', 'inherit', 'ipc'] })
  running.add(child)
  const events = []
  const lines = createInterface(child.stdout).on('line', (line) => events.push(JSON.parse(line)))
  const closed = once(child, 'close').finally(() => running.delete(child))
  await Promise.race([once(lines, 'line'), closed.then(() => assert.fail(`${script} did not start`))])
  const kill = async () => {
    child.kill('SIGKILL')
    assert.equal((await closed)[1], 'SIGKILL', `${script} died by itself`)
    counts.kills++
  }
  const until = async (hasCome) => {
    while (!hasCome(events) && running.has(child)) await Promise.race([once(lines, 'line'), closed])
  }
  return { events, kill, until }
}

const recordOf = async (store, key) => JSON.parse(Buffer.from((await store.get(key)) ?? '{}').toString())

/** Opens what a killed writer left, and holds it against what the writer said. */
async function verifySource(events, before, whileOpen) {
  const level = new LevelDatastore(folders.source)
  if ((await recordOf(level, '/.cairnstore/journal/head')).rollback) counts.tornRollback++
  await level.close()

  const sinceDone = events.slice(events.findLastIndex(({ done }) => done) + 1)
  const step = sinceDone.find(({ doing }) => doing)
  let told = sinceDone.some((event) => event.told)
  const journal = new JournalDatastore(level, { onRollback: () => void (told = true) })
  await journal.open()
  const head = await journal.head()
  if (step) counts[step.doing]++
  if (head.token !== (events.findLast(({ done }) => done)?.done ?? before ?? head.token)) {
    assert.equal(head.watermark, step?.to, 'the head is neither before nor after the step that was cut')
    assert.ok(step.doing !== 'rollback' || told, 'onRollback did not run')
  }
  assertWhole(await dataOf(journal), head)
  await check(journal)
  await whileOpen?.(journal)
  await journal.close()
  return head.token
}

async function verifyReplica(journal) {
  const store = new LevelDatastore(folders.replica)
  await replicate(journal, store).catch((error) => {
    if (!error.message.includes('gc has kept')) throw error
    return replicate(journal, store, { restart: true })
  })
  assertSame(await dataOf(store), await dataOf(journal), 'the replica did not converge')
  await store.close()
  counts.converged++
}

async function killReplica(replica) {
  await replica.kill()
  counts.replica++
  const store = new LevelDatastore(folders.replica)
  const { version, token } = await recordOf(store, '/.cairnstore/replica')
  if (version && !token) counts.midListing++
  await store.close()
}

try {
  const [port] = await reservePorts(1)
  let source, replica, token
  while (counts.kills < kills) {
    source ??= await start('killed-source.js', folders.source, port, random.below(2 ** 31))
    const { url } = source.events[0]
    const restart = !replica && random.oneIn(4)
    replica ??= await start('killed-replica.js', folders.replica, url, restart ? 'restart' : 'resume')
    await (restart ? replica.until((events) => events.some(({ listing }) => listing)) : sleep(random.below(400)))

    const both = counts.kills >= kills - 2 || random.oneIn(5)
    const victim = both ? 'both' : restart ? 'replica' : random.pick(['source', 'source', 'replica'])
    if (victim !== 'source') replica = await killReplica(replica)
    if (victim !== 'replica') {
      // Chance alone seldom finds the moment between two batches of a rollback.
      if (random.oneIn(5)) await source.until((events) => events.at(-1).undoing)
      await source.kill()
      token = await verifySource(source.events, token, both ? verifyReplica : undefined)
      source = undefined
    }
  }
  console.log(JSON.stringify(counts))
} finally {
  await Promise.all([...running].map((child) => child.kill('SIGKILL') && once(child, 'close')))
  rmSync(root, { recursive: true, force: true })
}
