import { spawn } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { createInterface } from 'node:readline'
import { fileURLToPath } from 'node:url'
import { gc } from 'cairnstore'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { closing, keysIn, notesOf, read, statOf } from '../../packages/blobs/test/support.js'
import { tempFolder } from '../support/folders.js'
import { usePostgres, useS3 } from '../support/servers.js'
import { killWriters } from '../torture/blobs/kills.js'
import { blobsOn, contentOf } from '../torture/blobs/versions.js'
import { postgresHelpers } from './servers/postgres.js'
import { s3Helpers } from './servers/s3.js'

const WRITER = fileURLToPath(new URL('blobs/paused-writer.js', import.meta.url))
const [postgres, s3] = [postgresHelpers(usePostgres()), s3Helpers(useS3())]

const SPECS = {
  sqlite: () => ({ from: 'sqlite', type: 'SqliteDatastore', argument: tempFolder() }),
  lmdb: () => ({ from: 'lmdb', type: 'LmdbDatastore', argument: tempFolder() }),
  postgres: () => ({ from: 'postgres', type: 'PostgresDatastore', argument: postgres.optionsFor() }),
  s3: () => ({ from: 's3', type: 'S3Datastore', argument: s3.optionsFor({ shared: false }) }),
  'shared s3': () => ({ from: 's3', type: 'S3Datastore', argument: s3.optionsFor() }),
}

/** Resolves once the writer has stopped, with the function that lets it go on and tells how it ended. */
async function pausedWriter(spec) {
  const writer = spawn(process.execPath, [WRITER, JSON.stringify(spec)], { stdio: ['ignore', 'pipe', 'inherit'] })
  onTestFinished(() => void writer.kill('SIGKILL'))
  const lines = createInterface(writer.stdout)[Symbol.asyncIterator]()
  expect((await lines.next()).value).toBe('paused')
  await vi.waitFor(() => expect(readFileSync(`/proc/${writer.pid}/stat`, 'utf8')).toContain(') T '), 30_000)
  return async () => {
    writer.kill('SIGCONT')
    return (await lines.next()).value
  }
}

describe.each(Object.entries(SPECS))('on %s, a writer that is stopped just before its head', (_, specOf) => {
  test.each([
    ['succeeds if gc has spared it', {}, 'Kept 14 keys', 'written', 2],
    ['fails if gc has swept it', { abandonedAfterMs: 1 }, 'Deleted 14 keys', 'a gc took it for abandoned', 1],
  ])('%s', async (_, options, note, outcome, write) => {
    const spec = specOf()
    const blobs = closing(await blobsOn(spec))
    await blobs.writeBlob('a', contentOf(1))
    const goOn = await pausedWriter(spec)
    expect(notesOf(await gc(closing(await blobsOn(spec, options))))).toContain(note)
    expect(await goOn()).toContain(outcome)
    expect(statOf(await read(blobs, 'a'))).toEqual(statOf(contentOf(write)))
    expect(await keysIn(blobs, '/.blobs/claims')).toHaveLength(1)
  })
})

test.each(['postgres', 'shared s3'])(
  'on %s, killed writers leave each name whole, and gc the rest',
  async (name) => {
    const tally = { pass: vi.fn(), note: vi.fn() }
    await killWriters(SPECS[name](), { seed: 1, count: 10 }, tally)
    expect(tally.pass).toHaveBeenCalledTimes(10)
    expect(tally.note.mock.calls.some(([, swept]) => swept > 0)).toBe(true)
  },
  600_000,
)
