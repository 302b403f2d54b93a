import { execFile } from 'node:child_process'
import { cpSync } from 'node:fs'
import { promisify } from 'node:util'
import { IOError, WrappingDatastore } from 'cairnstore'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import { remoteJournal, replicate } from 'cairnstore/replica'
import { describe, expect, onTestFinished, test } from 'vitest'
import { serve } from '../../packages/replica/test/support.js'
import { root } from '../support/docs.js'
import { tempFolder } from '../support/folders.js'
import { bytes, contents } from '../support/values.js'
import { InterceptingDatastore, commitRange, newJournal, put, remove } from './support.js'

const CURSOR = { code: 'ERR_CURSOR' }
const REPLICAS = {
  flatfs: (folder) => new FlatfsDatastore(folder),
  level: (folder) => new LevelDatastore(folder),
  journal: (folder) => newJournal(new LevelDatastore(folder)),
}

/** Each key with the size and the first byte of its value. */
async function outline(store) {
  const entries = await store.query({ filter: ({ key }) => !key.startsWith('/.') }).toArray()
  return entries.map(({ key, value }) => `${key} ${value.length} ${value[0]}`)
}

/** More than a replica with atomic batches holds back for a checkpoint. */
const large = (name, count) => Array.from({ length: count }, (_, n) => put(`/${name}${n}`, new Uint8Array(2 ** 20)))

describe.each(Object.keys(REPLICAS))('a %s replica that is killed ahead of its token', (kind) => {
  /** `older` is the source as a power cut leaves it: without the writes that the replica is ahead by. */
  async function killed() {
    const [sourceFolder, olderFolder, folder] = [tempFolder(), tempFolder(), tempFolder()]
    const source = newJournal(new LevelDatastore(sourceFolder))
    const replica = REPLICAS[kind](folder)
    onTestFinished(() => replica.close())
    await source.put('/KEPT', bytes('1'), { sync: true })
    await replicate(source, replica)
    await Promise.all([source.close(), replica.close()])
    cpSync(sourceFolder, olderFolder, { recursive: true })
    await source.open()
    await source.batch([remove('/KEPT'), ...large('LOST', kind === 'flatfs' ? 1 : 18)])
    const args = ['test/journal/killed-ahead.js', kind, folder, await serve(source)]
    await expect(promisify(execFile)(process.execPath, args, { cwd: root })).rejects.toMatchObject({
      signal: 'SIGKILL',
    })
    await replica.open()
    expect([await replica.has('/KEPT'), await replica.has('/LOST0')]).toEqual([false, true])
    return { source, replica, older: newJournal(new LevelDatastore(olderFolder)) }
  }

  test('refuses a source that has lost those writes, untouched, and resumes from one that has them', async () => {
    const { source, replica, older } = await killed()
    const before = await outline(replica)
    const remote = remoteJournal(await serve(older))
    // First idle, then with less than was lost at the same position, and then with more.
    for (const written of [[], [put('/OTHER')], large('OTHER', 20)]) {
      await older.batch(written)
      for (const [from, live] of [older, remote].flatMap((each) => [false, true].map((live) => [each, live]))) {
        const onCheckpoint = () => expect.fail('The replica was said to equal its source.')
        await expect(replicate(from, replica, { live, onCheckpoint })).rejects.toMatchObject(CURSOR)
      }
      expect(await outline(replica)).toEqual(before)
    }
    await replicate(source, replica)
    expect(await outline(replica)).toEqual(await outline(source))
  })

  test('is made equal by restart', async () => {
    const { replica, older } = await killed()
    await replicate(older, replica, { restart: true })
    expect(await outline(replica)).toEqual(['/KEPT 1 49'])
  })
})

/** A replica without atomic batches, which fails at the batch that `cut` counts down to, keeping a part of it. */
function cuttable() {
  const child = new InterceptingDatastore(new MemoryDatastore())
  const life = { cut: Infinity, store: new WrappingDatastore(child, { atomicBatch: false }) }
  child.onBatch = async (write, operations) => {
    if (life.cut-- !== 0) return write()
    await child.child.batch(operations.slice(0, operations.length >> 1), { replicates: true })
    throw new IOError('Killed')
  }
  return life
}

async function copyOf(journal) {
  const copy = new MemoryDatastore()
  await copy.batch((await journal.child.query().toArray()).map(({ key, value }) => put(key, value)))
  return newJournal(copy)
}

test('cut at any write of commits and a rewind, it equals or refuses each state that its source has been in', async () => {
  const outcomes = new Set()
  for (let cut = 0, wasCut = true; wasCut; cut++) {
    const [source, life] = [newJournal(), cuttable()]
    await commitRange(source, 1, 2)
    await replicate(source, life.store)
    const states = [await copyOf(source)]
    for (const step of [
      () => commitRange(source, 3, 3),
      () => source.rollbackTo(1),
      () => commitRange(source, 2, 2, 'b'),
    ]) {
      await step()
      states.push(await copyOf(source))
    }
    life.cut = cut
    await replicate(source, life.store).catch((error) => expect(error.message).toBe('Killed'))
    wasCut = life.cut < 0
    life.cut = Infinity
    for (const state of states) {
      const error = await replicate(state, life.store).catch((error) => error)
      outcomes.add(error?.code)
      if (error) expect(state).not.toBe(states.at(-1))
      else expect(await contents(life.store, { gte: '/a' })).toEqual(await contents(state))
    }
  }
  expect(outcomes).toEqual(new Set([undefined, 'ERR_CURSOR']))
})

test('cut twice within one large commit, it goes on live from where it was, and copies nothing anew', async () => {
  const [source, life] = [newJournal(), cuttable()]
  await source.put('/early', bytes('1'))
  await replicate(source, life.store)
  await life.store.put('/only-a-listing-removes-this', bytes('1'), { replicates: true })
  await source.batch(large('large', 36))
  for (const cut of [3, 2]) {
    life.cut = cut
    await expect(replicate(source, life.store)).rejects.toThrow('Killed')
  }
  const controller = new AbortController()
  let committed
  const onCheckpoint = ({ watermark }) => {
    if (watermark === 1) controller.abort('done')
    committed ??= new Promise(setImmediate).then(() => commitRange(source, 1, 1))
  }
  await expect(replicate(source, life.store, { live: true, signal: controller.signal, onCheckpoint })).rejects.toBe(
    'done',
  )
  expect(await life.store.has('/only-a-listing-removes-this')).toBe(true)
  await life.store.delete('/only-a-listing-removes-this', { replicates: true })
  expect(await outline(life.store)).toEqual(await outline(source))
})

test('a live remote stream refuses an idle source that comes back without changes that it had sent', async () => {
  const source = newJournal()
  const { token } = await source.head()
  const older = await copyOf(source)
  await source.batch(large('lost', 3))
  let serving = source
  async function* changes(options) {
    for await (const message of serving.changes(options)) {
      if (serving === source && message.count === 2) {
        serving = older
        throw new Error('Power cut')
      }
      yield message
    }
  }
  const signal = AbortSignal.timeout(20_000)
  const stream = remoteJournal(await serve({ changes }), { retryMs: 1 }).changes({ from: token, live: true, signal })
  expect((await stream.next()).value.changes[0].key).toBe('/lost0')
  await expect(stream.next()).rejects.toMatchObject(CURSOR)
})
