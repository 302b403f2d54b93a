import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { readFile, readdir, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { type Operation, expiresAt, json } from 'cairnstore'
import { blobsOf } from 'cairnstore/blobs'
import { initStore, openStore } from 'cairnstore/config'
import { lookup } from 'cairnstore/indexes'
import { journalOf } from 'cairnstore/journal'
import { measureChild } from '../child-process.js'
import { type Figure, inTempFolder } from '../harness.js'
import { startPostgres } from '../servers/postgres.js'

const COMMITS = 100
const RECORDS_PER_COMMIT = 1000
const RECORD_BYTES = 2500
const BLOBS = 25
const BLOB_BYTES = 10_000_000
const DEADLINE = 4_000_000_000_000
const MARK = 'clear text'

const encrypted = (child: object): object => ({ type: 'encrypted', keysEnv: 'BENCH_KEYS', child })
const STEPS = {
  'LevelDB to encrypted SQLite': encrypted({ type: 'sqlite', path: 'data' }),
  'from there to PostgreSQL': encrypted({ type: 'postgres', table: 'migrated', connectionStringEnv: 'BENCH_URL' }),
}

function writeSpec(folder: string, backEnd: object): Promise<void> {
  const indexes = { byTag: { prefix: '/users', codec: 'json', fields: ['tag'], plaintextKeys: true } }
  const indexing = { type: 'indexing', indexes, child: { type: 'expiring', child: backEnd } }
  const store = { type: 'blobs', child: { type: 'journal', child: indexing } }
  return writeFile(join(folder, 'cairnstore.json'), JSON.stringify({ version: 1, store }))
}

async function fill(folder: string): Promise<void> {
  await using store = await openStore(folder)
  for (let blob = 0; blob < BLOBS; blob++) await blobsOf(store).writeBlob(`blob ${blob}`, randomBytes(BLOB_BYTES))
  for (let watermark = 0; watermark < COMMITS; watermark++) {
    const puts = Array.from({ length: RECORDS_PER_COMMIT }, (_, tag): Operation => {
      const value = json.encode({ tag, note: MARK + randomBytes(RECORD_BYTES * 0.75).toString('base64') })
      return { type: 'put', key: `/users/${watermark}/${tag}`, value, expiresAt: tag % 2 ? DEADLINE : Infinity }
    })
    await journalOf(store).commit(puts, { watermark })
  }
}

async function checkWhole(folder: string): Promise<void> {
  await using store = await openStore(folder)
  assert.equal((await lookup(store, 'byTag', { equals: [7] }).toArray()).length, COMMITS)
  assert.equal(await expiresAt(store, '/users/0/1'), DEADLINE)
  assert.equal((await journalOf(store).head()).watermark, COMMITS - 1)
  assert.equal((await blobsOf(store).statBlob('blob 0'))?.size, BLOB_BYTES)
  for (const file of await readdir(folder, { recursive: true, withFileTypes: true })) {
    assert.ok(!file.isFile() || !(await readFile(join(file.parentPath, file.name))).includes(MARK))
  }
}

/** The memory and the pace of two migrations of 1 GB: half of it keys, and half their history. */
export async function run(): Promise<Figure[]> {
  const server = await startPostgres()
  Object.assign(process.env, { BENCH_URL: server.connectionString, BENCH_KEYS: randomBytes(32).toString('base64') })
  return inTempFolder(async (folder) => {
    await writeSpec(folder, { type: 'level', path: 'data' })
    await initStore(folder)
    await fill(folder)
    const figures: Figure[] = []
    for (const [of, backEnd] of Object.entries(STEPS)) {
      await writeSpec(folder, backEnd)
      const { ms, idleMb, peakMb, count } = await measureChild('migrate/migrate-once', folder)
      await checkWhole(folder)
      figures.push(
        { name: 'memory over idle', of, value: peakMb - idleMb, unit: 'MB', atMost: 256 },
        { name: 'keys and values, without the history', of, value: count / 1e6, unit: 'MB' },
        { name: 'time', of, value: ms / 1000, unit: 's' },
      )
    }
    return figures
  }).finally(() => server.stop())
}
