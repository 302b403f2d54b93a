import { execFileSync } from 'node:child_process'
import { existsSync, readFileSync, statSync } from 'node:fs'
import { open } from 'node:fs/promises'
import { scrub, snapshot } from 'cairnstore'
import { expect, onTestFinished, test, vi } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { STAY, edit, expectToHold, failure, keyOf, numbers, puts, sqlite, valueOf } from './stores.js'

const SYNC = { sync: true }
const saltOf = (log) => log.subarray(16, 24).toString('hex')

/**
 * Fails the sync of the store's next put. As on Linux, what that put logged stays readable and never reaches the disk.
 * Gives a function that makes the folder which a power cut would leave.
 */
async function failOnePut(store, index, { dropsFromMemory = false } = {}) {
  const log = `${sqlite.fileIn(store.path)}-wal`
  await using handle = await open(log)
  const gap = { from: statSync(log).size, to: 0, salt: saltOf(readFileSync(log)) }
  const loseGap = (content) => saltOf(content) === gap.salt && content.fill(0, gap.from, gap.to)
  const spy = vi.spyOn(Object.getPrototypeOf(handle), 'datasync').mockImplementationOnce(async () => {
    gap.to = statSync(log).size
    if (dropsFromMemory) edit(log, loseGap)
    throw Object.assign(new Error('EIO: i/o error, fdatasync'), { code: 'EIO' })
  })
  onTestFinished(() => spy.mockRestore())
  await expect(store.batch(puts([index]), SYNC)).rejects.toMatchObject(failure('ERR_IO'))
  return () => {
    const copy = tempFolder()
    execFileSync('cp', ['-r', `${store.path}/.`, copy])
    if (existsSync(log)) edit(`${sqlite.fileIn(copy)}-wal`, loseGap)
    return copy
  }
}

/** Code for a program, which prints how its synced put ended. */
const putting = (index) => `
  await store.put('${keyOf(index)}', Buffer.from([${valueOf(index)}]), { sync: true })
    .then(() => console.log('resolved'), ({ code }) => console.log(code))`

test('the synced puts after a failed sync outlast a power cut', async () => {
  await using store = sqlite.create()
  await store.batch(puts([0]), SYNC)
  const cutPower = await failOnePut(store, 1)
  for (const index of numbers(22).slice(2)) await store.batch(puts([index]), SYNC)
  await expectToHold(sqlite.create(cutPower()), numbers(22))
})

test('while a snapshot holds the unsafe log, no process gets a write acknowledged, be it opened before or after', async () => {
  await using store = sqlite.create()
  await store.batch(puts([0]), SYNC)
  const earlier = sqlite.start(
    store.path,
    `await store.open(); console.log('open')
     await new Promise((resolve) => process.stdin.once('data', resolve))
     ${putting(2)}`,
  )
  await earlier.next()
  await using view = await snapshot(store)
  const cutPower = await failOnePut(store, 1)
  await expect(store.batch(puts([2]))).rejects.toMatchObject(failure('ERR_IO', 'snapshot or backup'))
  earlier.child.stdin.write('go')
  expect(await earlier.next()).toBe('ERR_IO')
  expect(sqlite.run(store.path, putting(2))).toBe('ERR_IO')
  await expectToHold(view, [0])

  await view.close()
  const later = sqlite.start(store.path, `${putting(3)}\n${STAY}`)
  expect(await later.next()).toBe('resolved')
  await store.batch(puts([2]), SYNC)
  await expectToHold(sqlite.create(cutPower()), numbers(4))
})

test('a log whose gap the system has dropped from its memory too is never copied to the file', async () => {
  await using store = sqlite.create()
  await store.batch(puts([0]), SYNC)
  await failOnePut(store, 1, { dropsFromMemory: true })
  await expect(store.batch(puts([2]))).rejects.toMatchObject(failure('ERR_IO', 'open it again'))
  await store.close()
  await store.open()
  await store.batch(puts([2]), SYNC)
  await expectToHold(store, [0, 2])
  expect((await scrub(store)).findings).toEqual([])
})
