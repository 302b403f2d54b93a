// One life of a store, from the open that follows a power cut to the next cut. It says all that it does, for cuts.js.

import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { check, gc, scrub } from 'cairnstore'
import { backup, restore } from 'cairnstore/backup'
import { JournalDatastore } from 'cairnstore/journal'
import { MemoryDatastore } from 'cairnstore/level'
import { LANES, TORN, nextWrite, perform, versionOf } from '../../../packages/testing/dist/crash/workload.js'
import { SeededRandom } from '../../../packages/testing/dist/seeded-random.js'
import { createStack, isMirror } from '../stacks.js'

/** Stands among the keys, so that a journal's head is judged as a part of each write that moves it. */
const WATERMARK = '(watermark)'
/** Their values take two of a rollback's batches. */
const ROLLED_BACK_KEYS = 1000
const UNFINISHED_RESTORE = /A restore .* did not finish/

const { stack, location, phase, seed } = JSON.parse(process.argv[2])
const random = new SeededRandom(seed)
const isJournal = stack === 'journal'
const bottom = createStack(isJournal ? 'level' : stack, location)
const store = isJournal ? new JournalDatastore(bottom, { keepBytes: 1 << 20 }) : bottom
const backupFile = join(location, 'latest.backup')

const say = (type, details) => process.stdout.write(`${JSON.stringify({ type, ...details })}.\n`)
let isAimed = false

/** Asks for the cut, at a random time within so many milliseconds. Only the first call counts. */
function aim(withinMs) {
  if (!isAimed) say('aim', { ms: random.below(withinMs) })
  isAimed = true
}

const newVersions = (count) => Array.from({ length: count }, (_, n) => [`/R${n}`, 1 + random.below(2 ** 32 - 1)])
const isTorn = ([, version]) => version === TORN
const headAt = (watermark) => (isJournal ? [[WATERMARK, watermark + 1]] : [])

const PHASES = {
  async writes() {
    await writeOnAllLanes(() => aim(50))
  },

  /** Among other writes, a later commit would make up for a sync that was left out. */
  async sync() {
    const stop = new AbortController()
    await writeOnAllLanes(() => stop.abort(), stop.signal)
    const isSynced = random.oneIn(2)
    // LevelDB syncs a write in another way if no plain one comes before it.
    if (isSynced && random.oneIn(2)) await sync(0)
    await write(nextWrite(store, 0, random), isSynced)
    if (!isSynced) await sync(0)
    aim(1)
  },

  async gc() {
    const { watermark = -1 } = isJournal ? await store.head() : {}
    if (watermark >= 0) await store.finalize(watermark)
    const collect = async () => {
      say('doing', { what: 'gc' })
      aim(random.pick([30, 200, 1000]))
      for (;;) await gc(store, { full: random.oneIn(2) })
    }
    await writeOnAllLanes(() => void collect())
  },

  async restore() {
    const versions = newVersions(random.pick([20, 100, 400]))
    const watermark = random.below(1000)
    const source = isJournal ? new JournalDatastore(new MemoryDatastore()) : new MemoryDatastore()
    await perform(source, { versions })
    if (isJournal) await source.commit([], { watermark })
    const { bytes: total } = await backup(source, backupFile)
    await source.close()

    // As it starts to write, part of the way, or once it has only to sync and to remove its mark.
    const due = random.pick([total, total + random.below(total), 2 * total])
    const onProgress = ({ phase, bytes }) => {
      if (bytes + (phase === 'restore' ? total : 0) >= due) aim(random.pick([5, 50, 200]))
    }
    const deletes = (await store.queryKeys().toArray()).map((key) => [key, 0])
    await asOneWrite('restore', [...new Map([...deletes, ...versions]), ...headAt(watermark)], () =>
      restore(backupFile, store, { replace: true, onProgress }),
    )
    assert(isAimed, 'The restore did not report all of its progress.')
  },

  async rollback() {
    const kept = newVersions(ROLLED_BACK_KEYS)
    const watermark = await commit(kept)
    const changes = newVersions(kept.length).map(([key, version]) => [key, random.oneIn(8) ? version : 0])
    while (changes.length > 0) await commit(changes.splice(0, 200))

    const onProgress = ({ done, total }) => {
      if (isAimed) return
      assert(done < total, 'The rollback took only one batch.')
      // The system may write out what was not synced at any time, and only then is half of a rollback left.
      if (!random.oneIn(4)) execFileSync('sync', ['--file-system', bottom.path])
      aim(random.pick([5, 50, 200]))
    }
    await asOneWrite('rollback', [...kept, ...headAt(watermark)], () =>
      store.rollbackTo(watermark, { sync: true, onProgress }),
    )
  },

  close: () => store.close(),
}

if (phase === 'open') {
  aim(random.pick([10, 30, 100]))
  await store.open()
} else {
  await recover()
  say('doing', { what: 'writes' })
  await PHASES[phase]()
}
if (phase !== 'close') {
  say('doing', { what: `the pause after ${phase}` })
  setInterval(() => {}, 1000)
}

/** Nothing here salvages. */
async function recover() {
  if (isJournal) {
    const head = await bottom.get('/.cairnstore/journal/head').catch(mustBeUnfinishedRestore)
    if (head && JSON.parse(Buffer.from(head)).rollback) say('resumesRollback')
  }
  await store.open()
  let contents = await read().catch(mustBeUnfinishedRestore)
  if (contents) say('read', { contents })
  if (!contents || (isMirror(stack) && (await isMarkedOnOneSide()))) {
    await assert.rejects(check(store), UNFINISHED_RESTORE)
    await restore(backupFile, store)
    say('restoredAgain')
    contents = await read()
    say('read', { contents })
  }
  // A mirror's sides may differ until then. Other stores go without it half of the time, since it could hide a fault.
  if (isMirror(stack) || random.oneIn(2)) {
    // It fails for a file that is torn on one side, where the other has lost the key.
    const failure = await scrub(store).then(
      () => undefined,
      (error) => error,
    )
    if (isMirror(stack)) await store.sync()
    contents = await read()
    if (failure && !contents.some(isTorn)) throw failure
  }
  say('settle', { contents })
  const torn = contents.filter(isTorn)
  if (torn.length > 0) await write({ lane: 0, versions: torn.map(([key]) => [key, 0]) }, true)
  if (isMirror(stack)) {
    if (torn.length > 0) await scrub(store)
    await check(store)
    assert.equal(store.status().degraded, false)
  }
}

/** The cut came between the marks of a restore. The other side is whole, and serves reads. */
async function isMarkedOnOneSide() {
  const { findings } = await check(store, { dryRun: true })
  return findings.some(({ message }) => UNFINISHED_RESTORE.test(message))
}

function mustBeUnfinishedRestore(error) {
  if (error.code !== 'ERR_CORRUPT' || !UNFINISHED_RESTORE.test(error.message)) throw error
}

async function read() {
  const contents = []
  for await (const key of store.queryKeys()) {
    const value = await store.get(key).catch((error) => assert.equal(error.code, 'ERR_CORRUPT', error))
    contents.push([key, value ? versionOf(store, value) : TORN])
  }
  return [...contents, ...headAt(isJournal && (await store.head()).watermark)]
}

async function write(details, isSynced, work = () => perform(store, details, isSynced)) {
  say('begin', { write: { ...details, sync: isSynced } })
  await work()
  say('finish', { lane: details.lane })
}

async function sync(lane) {
  say('beginSync', { lane })
  await store.sync()
  say('finishSync', { lane })
}

/** Goes on until `signal` aborts. `onWarm` is called once, after some of the writes. */
function writeOnAllLanes(onWarm, signal) {
  let left = 10 + random.below(200)
  const odds = random.pick([4, 30, 200])
  const lane = async (_, index) => {
    while (!signal?.aborted) {
      await write(nextWrite(store, index, random), random.oneIn(odds))
      if (--left === 0) onWarm()
      // At full speed, they would keep a gc in its first steps.
      if (left < 0 && phase === 'gc') await sleep(random.below(20))
      if (random.oneIn(2 * odds)) await sync(index)
    }
  }
  return Promise.all(Array.from({ length: LANES }, lane))
}

/** A restore or a rollback is judged as one synced, atomic write. */
function asOneWrite(kind, versions, work) {
  say('doing', { what: kind })
  return write({ lane: 0, versions, atomic: true, kind }, true, work)
}

async function commit(versions) {
  const watermark = (await store.head()).watermark + 1
  const committer = { traits: store.traits, batch: (all, options) => store.commit(all, { watermark }, options) }
  await write({ lane: 0, versions: [...versions, ...headAt(watermark)], atomic: true }, true, () =>
    perform(committer, { versions }, true),
  )
  return watermark
}
