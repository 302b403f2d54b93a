import { mkdirSync, readdirSync, renameSync, rmSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { lockFolder } from 'cairnstore/kit/disk'
import { SqliteDatastore } from 'cairnstore/sqlite'
import { expect, onTestFinished, test, vi } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes, contents } from '../../../test/support/values.js'
import { joinAt, level, pair, socketIn } from './support.js'

const placeIn = (folder) => dirname(socketIn(folder))

test("a process joins a holder whose socket was deleted, and the holder's guests go on", async () => {
  const { folder, holder, guest } = await pair()
  rmSync(socketIn(folder))
  const late = await joinAt(folder)
  await late.put('/a', bytes('1'))
  expect([late.role, await contents(guest), await contents(holder)]).toEqual(['guest', { '/a': '1' }, { '/a': '1' }])
})

test('a holder that takes no connections is LockedError', async () => {
  const folder = tempFolder()
  mkdirSync(placeIn(folder), { mode: 0o700 })
  const lock = await lockFolder(placeIn(folder), 'lock')
  onTestFinished(() => lock.release())
  await expect(joinAt(folder)).rejects.toMatchObject({ code: 'ERR_LOCKED', message: expect.stringContaining('5 s') })
})

test('a holder makes its lock anew too', async () => {
  const folder = tempFolder()
  const holder = await joinAt(folder)
  rmSync(placeIn(folder), { recursive: true })
  await vi.waitFor(() => expect(readdirSync(placeIn(folder))).toEqual(['lock', 'socket']), 20_000)
  expect((await joinAt(folder)).role).toBe('guest')
  expect(holder.role).toBe('holder')
})

test('a holder whose lock was deleted, and then taken, becomes a guest', async () => {
  const sqlite = (folder) => new SqliteDatastore(join(folder, 'data'))
  vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] })
  onTestFinished(() => void vi.useRealTimers())
  const { folder, holder, guest } = await pair(sqlite)
  rmSync(placeIn(folder), { recursive: true })
  const next = await joinAt(folder, sqlite)
  await vi.waitFor(() => expect(holder.role).toBe('guest'), 20_000)
  const written = Promise.all([holder.put('/a', bytes('1')), guest.put('/b', bytes('2'))])
  await vi.waitFor(async () => expect(await contents(next)).toEqual({ '/a': '1', '/b': '2' }), 20_000)
  await written
  expect([next.role, holder.role, guest.role]).toEqual(['holder', 'guest', 'guest'])
})

test('a holder whose store was moved leaves a new folder of that name alone', async () => {
  const folder = join(tempFolder(), 'store')
  await joinAt(folder, level)
  renameSync(folder, `${folder}-moved`)
  mkdirSync(folder)
  await sleep(800)
  expect(readdirSync(folder)).toEqual([])
})
