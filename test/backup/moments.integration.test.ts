import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { text } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { ExpiringDatastore, json } from 'cairnstore'
import { BlobDatastore } from 'cairnstore/blobs'
import { initStore, openRepository } from 'cairnstore/config'
import { IndexingDatastore, lookup } from 'cairnstore/indexes'
import { JournalDatastore, journalOf } from 'cairnstore/journal'
import { MemoryDatastore } from 'cairnstore/level'
import { expect, onTestFinished, test } from 'vitest'
import { keyPair } from '../../packages/backup/test/age.js'
import { start } from '../../packages/cli/test/command.js'
import { flatfs, folderWithSpec, level, wrap } from '../../packages/config/test/specs.js'
import { SeededRandom } from '../../packages/testing/src/seeded-random.js'
import { tempFolder } from '../support/folders.js'

const [KILLS, MOMENTS, SEED] = [100, 200, Number(process.env.CAIRNSTORE_SEED ?? 1)]
const INDEXES = { byTag: { prefix: '/records', codec: 'json', fields: ['tag'] } }
const APP = fileURLToPath(new URL('followed-app.js', import.meta.url))

/** For each step of the app's log: when it began and ended, and the store after it. */
function statesIn(log) {
  const states = [{ begun: 0, ended: 0, records: {}, blobs: {}, watermark: -1 }]
  /** The store before each commit that stands. */
  const undone = []
  for (const { step, begun, ended } of readFileSync(log, 'utf8')
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line))) {
    if (ended) {
      states.at(-1).ended = ended
      continue
    }
    const { writes = [], commit, blob, content, rollback } = step
    let state = states.at(-1)
    if (commit !== undefined) undone.push({ commit, before: state })
    while (undone.at(-1)?.commit > rollback) state = undone.pop().before
    state = { ...structuredClone(state), begun, ended: Infinity, watermark: commit ?? state.watermark }
    for (const { key, value, expiresAt } of writes) state.records[key] = value && { key, value, expiresAt }
    if (blob) state.blobs[blob] = content
    states.push(state)
  }
  return states
}

function seenIn({ records, blobs, watermark }) {
  const live = Object.values(records).filter((record) => record && !(record.expiresAt <= Date.now()))
  live.sort((a, b) => (a.key < b.key ? -1 : 1))
  return { records: live, tagged: live.filter(({ value }) => value.tag === 1).map(({ key }) => key), blobs, watermark }
}

async function contentsOf(store) {
  const blobs = {}
  for await (const { name } of store.listBlobs()) blobs[name] = await text(store.readBlob(name))
  return {
    records: (await store.query().toArray()).map((entry) => ({ ...entry, value: json.decode(entry.value) })),
    tagged: (await lookup(store, 'byTag', { equals: [1] }).toArray()).map(({ key }) => key),
    blobs,
    watermark: (await journalOf(store).head()).watermark,
  }
}

test(
  `after ${KILLS} kills of the app and its follower, each of ${MOMENTS} moments restores as it was`,
  { timeout: 600_000 },
  async () => {
    const random = new SeededRandom(SEED)
    const { to, by } = await keyPair()
    const indexing = wrap('indexing', wrap('expiring', wrap('checksum', level())), { indexes: INDEXES })
    const store = wrap('blobs', wrap('journal', indexing, { keepBytes: 0 }), { pieceBytes: 64 })
    const folder = folderWithSpec(
      JSON.stringify({ version: 1, shared: true, store, backups: { store: flatfs(tempFolder()), every: '4s', ...to } }),
    )
    const log = `${tempFolder()}/log`
    await initStore(folder)

    const starters = {
      app() {
        const child = spawn(process.execPath, [APP, folder, log, String(SEED)], {
          stdio: ['ignore', 'inherit', 'inherit'],
        })
        onTestFinished(() => void child.kill('SIGKILL'))
        return { child, ended: once(child, 'close').then(([, signal]) => ({ signal })) }
      },
      follower: () => start(['backup', folder, '--follow']),
    }
    const running = { app: starters.app(), follower: starters.follower() }
    const kill = async (name) => {
      running[name].child.kill('SIGKILL')
      expect(await running[name].ended, `the ${name} ran until it was killed`).toMatchObject({ signal: 'SIGKILL' })
    }
    await running.follower.shows(/Following/)
    for (let kills = 0; kills < KILLS; kills++) {
      // Now and then, both get time to work however slow the machine is.
      if (kills % 10 === 9) await running.follower.shows(/Following/).then(() => sleep(1000))
      await sleep(random.below(700))
      const name = random.pick(['app', 'follower'])
      await kill(name)
      running[name] = starters[name]()
    }
    await kill('app')
    await kill('follower')
    const end = Date.now()
    running.follower = starters.follower()
    await running.follower.shows(/Backed up/)
    // The brief deadlines have now all passed.
    await sleep(600)
    running.follower.child.kill('SIGINT')
    expect(await running.follower.ended).toMatchObject({ status: 0 })

    await using repository = await openRepository(folder)
    const { spans, backups } = await repository.list()
    const states = statesIn(log)
    expect([spans.length, spans[0].to >= end, backups.length > 1, states.length > 100]).toEqual([1, true, true, true])
    await repository.verify(by)
    const covered = states.filter(({ begun, ended }) => begun > spans[0].from && ended < end)
    for (let count = 0; count < MOMENTS; count++) {
      // Half fall among the writes, and half anywhere, such as while the app was dead.
      const at =
        count % 2 ? random.pick(covered).begun + random.below(20) : +spans[0].from + random.below(end - spans[0].from)
      await using copy = new BlobDatastore(
        new JournalDatastore(new IndexingDatastore(new ExpiringDatastore(new MemoryDatastore()), INDEXES)),
      )
      expect(Number((await repository.restore(copy, { at: new Date(at), ...by })).at)).toBe(at)
      // A step that was under way at that moment may or may not be there.
      const possible = states
        .slice(
          states.findLastIndex(({ ended }) => ended <= at),
          states.findLastIndex(({ begun }) => begun <= at) + 1,
        )
        .map(seenIn)
      expect(possible, `at ${at}`).toContainEqual(await contentsOf(copy))
    }
  },
)
