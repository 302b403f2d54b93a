import { cpSync, readFileSync, writeFileSync } from 'node:fs'
import { scrub } from 'cairnstore'
import { expect, test } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { edit, expectToHold, failure, numbers, puts, sqlite } from './stores.js'

const [BLOCK, FRAME] = [4096, 4120]
const positionOf = (frame) => 32 + frame * FRAME
/** Each value fills several pages to their ends. */
const SIZE = 20_000

/** Code for a program, which makes one commit of each of these keys. */
const putting = (indexes) => `
  for (const { key, value } of ${JSON.stringify(puts(indexes, SIZE).map(({ key, value }) => ({ key, value: Buffer.from(value).toString('base64') })))})
    await store.put(key, Buffer.from(value, 'base64'))`

/** The folder that a program leaves which has `file` too, and is killed at its end. */
async function folderAfter(...parts) {
  const folder = tempFolder()
  const program = `${tempFolder()}/program.mjs`
  writeFileSync(program, `export default async (store, fs, core, file) => { ${parts.join('\n')} }`)
  const call = `(await import(${JSON.stringify(program)})).default(store, fs, core, ${JSON.stringify(sqlite.fileIn(folder))})`
  await sqlite.start(folder, `await ${call}; process.kill(process.pid, 'SIGKILL')`).ended
  return folder
}

function copyOf(folder, changeLog) {
  const copy = tempFolder()
  cpSync(folder, copy, { recursive: true })
  edit(`${sqlite.fileIn(copy)}-wal`, changeLog)
  return copy
}

/** The frames at which commits end. */
function commitsIn(folder) {
  const log = readFileSync(`${sqlite.fileIn(folder)}-wal`)
  return numbers(Math.floor(log.length / FRAME)).filter((frame) => log.readUInt32BE(positionOf(frame) + 4) > 0)
}

async function expectToOpenWith(folder, count) {
  for (const readOnly of [true, false]) {
    await using store = sqlite.create(folder)
    await store.open({ readOnly })
    await expectToHold(store, numbers(count), SIZE)
    expect((await scrub(store)).findings).toEqual([])
  }
}

test('a power cut just after the log started anew leaves the index of the old log, which is no damage', async () => {
  const folder = await folderAfter(
    putting(numbers(5)),
    `await store.sync()
     const { execFileSync } = await import('node:child_process')
     const keep = (suffix) => execFileSync('cp', [file + suffix, file + suffix + '.old'])
     keep('-wal'), keep('-shm')
     await core.gc(store)`,
    putting([5]),
  )
  // Of the new log, only the header was synced.
  const file = sqlite.fileIn(folder)
  const [log, header] = [readFileSync(`${file}-wal.old`), readFileSync(`${file}-wal`).subarray(0, 32)]
  expect(header.subarray(16, 24)).not.toEqual(log.subarray(16, 24))
  writeFileSync(`${file}-wal`, log.fill(header, 0, 32))
  cpSync(`${file}-shm.old`, `${file}-shm`)
  await expectToOpenWith(folder, 5)
})

test('a block of the log that never reached the disk is no damage', async () => {
  const folder = await folderAfter(putting(numbers(30)))
  const commits = commitsIn(folder)
  const blockOf = (frame) => Math.floor((positionOf(frame) + 8) / BLOCK)
  // The end of the last frame, the one block in 171 that holds no frame's salt, and an ordinary one.
  const wide = numbers(commits.at(-2)).find((frame) => blockOf(frame + 1) - blockOf(frame) > 1)
  for (const frame of [commits.at(-1), wide, commits[10]]) {
    const start = BLOCK * (blockOf(frame) + 1)
    const torn = copyOf(folder, (log) => log.fill(0, start, Math.min(start + BLOCK, log.length)))
    await expectToOpenWith(torn, 30 - commits.filter((commit) => commit >= frame).length)
  }
})

test('one changed byte is damage wherever it lies, in the last frame too, and so are many before the last commit', async () => {
  const folder = await folderAfter(putting(numbers(3)))
  const commits = commitsIn(folder)
  const inLast = [0, 3, 7, 9, 17, 22, 24, 29, 2002, FRAME - 5, FRAME - 1].map((at) => positionOf(commits.at(-1)) + at)
  const harms = [
    ...[0, 3, 17, 25, ...inLast].map((at) => (log) => (log[at] ^= 1 + (at % 255))),
    (log) => log.fill(0xee, positionOf(commits.at(-2)) + 512, positionOf(commits.at(-2)) + 1024),
  ]
  for (const harm of harms) {
    await expect(sqlite.create(copyOf(folder, harm)).open()).rejects.toMatchObject(failure('ERR_CORRUPT', 'log'))
  }
})
