// One life of a store, from the open that follows a power cut to the next cut. It says all that it does, for cuts.js.

import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { closeSync, openSync, readSync, readdirSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { check, gc, scrub } from 'cairnstore'
import { backup, restore } from 'cairnstore/backup'
import { JournalDatastore } from 'cairnstore/journal'
import { MemoryDatastore } from 'cairnstore/level'
import { LANES, TORN, nextWrite, perform, versionOf } from '../../../packages/testing/dist/crash/workload.js'
import { SeededRandom } from '../../../packages/testing/dist/seeded-random.js'
import { say } from '../../support/say.js'
import { createStack, isMirror } from '../stacks.js'
import { countFailures, startFailing, stopFailing } from './failing-disk.js'

/** Stands among the keys, so that a journal's head is judged as a part of each write that moves it. */
const WATERMARK = '(watermark)'
/** Their values take two of a rollback's batches. */
const ROLLED_BACK_KEYS = 1000
/** Some 100 MB. A log starts anew, and a write meets a failing disk, long before. */
const MAX_WRITES = 5000
const UNFINISHED_RESTORE = /A restore .* did not finish/

const { stack, location, phase, seed } = JSON.parse(process.argv[2])
const random = new SeededRandom(seed)
const isJournal = stack === 'journal'
const bottom = createStack(isJournal ? 'level' : stack, location)
const store = isJournal ? new JournalDatastore(bottom, { keepBytes: 1 << 20 }) : bottom
const backupFile = join(location, 'latest.backup')

const print = (type, details) => say(`${JSON.stringify({ type, ...details })}.`)
let isAimed = false

/**
 * Asks for the cut, at a random time within so many milliseconds. Only the first call counts. `writesBack` asks for a
 * partial writeback just before it, and `isBusy` says that writes go on, so the cut can wait for dirty pages.
 */
function aim(withinMs, { writesBack = true, isBusy = false } = {}) {
  if (!isAimed) print('aim', { ms: random.below(withinMs), writesBack, isBusy })
  isAimed = true
}

const writeAllBack = () => execFileSync('sync', ['--file-system', bottom.path])
const newVersions = (count) => Array.from({ length: count }, (_, n) => [`/R${n}`, 1 + random.below(2 ** 32 - 1)])
const headAt = (watermark) => (isJournal ? [[WATERMARK, watermark + 1]] : [])

const PHASES = {
  async writes() {
    await writeOnAllLanes(() => aim(50, { isBusy: true }))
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
    aim(1, { writesBack: false })
  },

  /** The disk is left with files from before the engine began a new log, beside files from after. */
  async 'new log'() {
    for (let left = 20 + random.below(100); left > 0; left--) await write(nextWrite(store, 0, random), false)
    await sync(0)
    print('doing', { what: 'new log' })
    const before = logId()
    writeAllBack()
    for (let writes = 0; logId() === before; writes++) {
      assert(writes < MAX_WRITES, 'The engine did not start a new log.')
      await write(nextWrite(store, writes % LANES, random), false)
    }
    for (let left = random.below(20); left > 0; left--) await write(nextWrite(store, 0, random), false)
    aim(20, { writesBack: !random.oneIn(3) })
  },

  async failure() {
    await failOneSync()
    await PHASES.resume()
  },

  /** The system's cache still shows the pages that never reached the disk, so the next open finds nothing wrong. */
  async 'failure and reopen'() {
    await failOneSync()
    await store.close().catch((error) => (mustBeIOError(error), print('abandon')))
    await store.open()
    await PHASES.resume()
  },

  async 'failure and kill'() {
    await failOneSync()
    print('abandon')
    process.kill(process.pid, 'SIGKILL')
  },

  /** The disk works again. The store may refuse some writes while it recovers, and must then take synced ones. */
  async resume() {
    print('doing', { what: { resume: 'a failure and kill' }[phase] ?? `a ${phase}` })
    for (let left = 1 + random.below(20), refused = 0; left > 0;) {
      try {
        await writeAndSync(nextWrite(store, random.below(LANES), random))
        left--
      } catch (error) {
        mustBeIOError(error)
        if (++refused === 50)
          throw new Error('The store takes no synced write, though its disk works.', { cause: error })
        print('note', { what: 'writes: refused once the disk worked' })
        await sleep(refused)
      }
    }
    aim(1, { writesBack: false })
  },

  async gc() {
    const { watermark = -1 } = isJournal ? await store.head() : {}
    if (watermark >= 0) await store.finalize(watermark)
    const collect = async () => {
      print('doing', { what: 'gc' })
      aim(random.pick([30, 200, 1000]), { isBusy: true })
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
      if (!random.oneIn(4)) writeAllBack()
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
} else if (phase === 'resume') {
  await PHASES.resume()
} else {
  await recover()
  print('doing', { what: 'writes' })
  await PHASES[phase]()
}
if (phase !== 'close') {
  if (!/failure|resume/.test(phase)) print('doing', { what: `the pause after ${phase}` })
  setInterval(() => {}, 1000)
}

/** Nothing here salvages. */
async function recover() {
  if (isJournal) {
    const head = await bottom.get('/.cairnstore/journal/head').catch(mustBeUnfinishedRestore)
    if (head && JSON.parse(Buffer.from(head)).rollback) print('resumesRollback')
  }
  await store.open()
  let contents = await read().catch(mustBeUnfinishedRestore)
  if (contents) print('read', { contents })
  if (!contents || (isMirror(stack) && (await isMarkedOnOneSide()))) {
    await assert.rejects(check(store), UNFINISHED_RESTORE)
    await restore(backupFile, store)
    print('restoredAgain')
    contents = await read()
    print('read', { contents })
  }
  // A mirror's sides may differ until then. Other stores go without it half of the time, since it could hide a fault.
  if (isMirror(stack) || random.oneIn(2)) {
    await scrub(store)
    if (isMirror(stack)) await store.sync()
    contents = await read()
  }
  print('settle', { contents })
  if (isMirror(stack)) {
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
  print('begin', { write: { ...details, sync: isSynced } })
  await work()
  print('finish', { lane: details.lane })
}

async function sync(lane) {
  print('beginSync', { lane })
  await store.sync()
  print('finishSync', { lane })
}

/** In one of the two ways to make a write last. */
async function writeAndSync(details) {
  const isSynced = random.oneIn(2)
  await write(details, isSynced)
  if (!isSynced) await sync(details.lane)
}

/** The disk fails until the store first reports it. Only new blocks fail, so new keys make the store grow. */
async function failOneSync() {
  const stop = new AbortController()
  await writeOnAllLanes(() => stop.abort(), stop.signal)
  const disk = dirname(bottom.path)
  const before = countFailures(disk)
  startFailing(disk)
  let hasFailed = false
  const lane = async (_, index) => {
    for (let writes = 0; !hasFailed; writes++) {
      assert(writes < MAX_WRITES, 'No call reported the failing disk.')
      const details = nextWrite(store, index, random)
      details.versions.push([`/F${index}-${writes}`, 1 + random.below(2 ** 32 - 1)])
      await (random.oneIn(2) ? write(details, false) : writeAndSync(details)).catch((error) => {
        mustBeIOError(error)
        if (!hasFailed) stopFailing(disk)
        hasFailed = true
      })
    }
  }
  await Promise.all(Array.from({ length: random.pick([1, LANES]) }, lane))
  assert(countFailures(disk) > before, 'A call failed, though the disk had failed no write.')
}

function mustBeIOError(error) {
  if (error.code !== 'ERR_IO') throw error
}

/** Changes when the engine starts a new log: LevelDB takes another file, and SQLite another salt. */
function logId() {
  const logs = readdirSync(bottom.path).filter((name) => /\.log$|-wal$/.test(name))
  if (stack === 'level') return logs.sort().at(-1)
  const fd = openSync(join(bottom.path, logs[0]), 'r')
  const salt = Buffer.alloc(8)
  readSync(fd, salt, { position: 16 })
  closeSync(fd)
  return salt.toString('hex')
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
  print('doing', { what: kind })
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
