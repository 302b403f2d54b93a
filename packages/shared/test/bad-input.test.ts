import { execFile } from 'node:child_process'
import { once } from 'node:events'
import { chmodSync, chownSync, mkdirSync, statSync, symlinkSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:net'
import { dirname, join } from 'node:path'
import { promisify } from 'node:util'
import { describe, expect, onTestFinished, test } from 'vitest'
import { SharedDatastore } from 'cairnstore/shared'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes, text } from '../../../test/support/values.js'
import { exchange, frame, joinAt, level, pair, socketIn } from './support.js'

test.each([
  ['is not one of ours', Buffer.from('GET / HTTP/1.1\r\n\r\n'), 'IOError', 'does not start as ours do'],
  ['cannot be decoded', frame(Buffer.from('junk')), 'IOError', 'malformed'],
  ['holds no messages', frame({ a: 1 }), 'IOError', 'no list of messages'],
  ['asks for something unknown', frame([[1, 'constructor', []]]), 'IOError', 'asks for "constructor"'],
  ['is too large', frame([], { length: 2 ** 30 }), 'LimitError', 'over the limit'],
  ['is of another version', frame([], { version: 1 }), 'UnsupportedError', 'version 1 of the protocol'],
])('a frame that %s ends its connection with the cause, and the holder goes on', async (_name, sent, name, why) => {
  const { folder, guest } = await pair()
  const [hello, ...rest] = await exchange(folder, sent)
  expect(hello).toMatchObject([0, 'result', { pid: process.pid }])
  expect(rest).toMatchObject([[0, 'error', { name, message: expect.stringContaining(why) }]])
  await guest.put('/a', bytes('1'))
  expect(text(await guest.get('/a'))).toBe('1')
})

test('a guest refuses a holder of another version', async () => {
  const folder = tempFolder()
  mkdirSync(dirname(socketIn(folder)), { mode: 0o700 })
  const server = createServer((socket) => socket.on('error', () => {}).end(frame([], { version: 9 })))
  onTestFinished(() => void server.close())
  await once(server.listen(socketIn(folder)), 'listening')
  await expect(joinAt(folder)).rejects.toMatchObject({
    code: 'ERR_UNSUPPORTED',
    message: expect.stringContaining('version 9'),
  })
})

test("a dead holder's leftovers do not block the next, which makes them private again", async () => {
  const folder = tempFolder()
  const place = dirname(socketIn(folder))
  mkdirSync(place, { mode: 0o755 })
  for (const name of ['socket', 'lock']) writeFileSync(join(place, name), '')
  expect([(await joinAt(folder)).role, (await joinAt(folder)).role]).toEqual(['holder', 'guest'])
  expect(statSync(place).mode & 0o777).toBe(0o700)
})

test('a folder whose path is too long for a socket is shared, under any spelling', async () => {
  const folder = join(tempFolder(), 'long'.repeat(50), 'é'.repeat(50))
  await (await joinAt(folder)).put('/a', bytes('1'))
  const link = join(tempFolder(), 'link')
  symlinkSync(folder, link)
  for (const spelling of [link, `${folder}/data/..//`]) {
    const guest = await joinAt(spelling)
    expect([guest.role, text(await guest.get('/a'))]).toEqual(['guest', '1'])
  }
})

test.each([
  [['', level], "The directory must be a folder's path"],
  [['a', level('a')], 'build must be a function'],
  [['a', level, { role: 'leader' }], 'role must be "any", "holder" or "guest"'],
  [['a', level, { guestTimeoutMs: 0 }], 'guestTimeoutMs must be a number from 100'],
])('the arguments %j are refused', (args, message) => {
  expect(() => new SharedDatastore(...args)).toThrow(message)
})

test('a build that gives no store, and a folder that is missing, are refused', async () => {
  await expect(joinAt(tempFolder(), () => ({}))).rejects.toThrow('What build returns is not a Datastore')
  const missing = new SharedDatastore(join(tempFolder(), 'none'), () => expect.unreachable())
  await expect(missing.open({ createIfMissing: false })).rejects.toThrow('none does not exist')
})

// Only root can act as another user.
describe.skipIf(process.geteuid() !== 0)('another OS user', () => {
  const NOBODY = 65534

  test("cannot connect, though it may read the store's files", async () => {
    const { folder } = await pair()
    chmodSync(folder, 0o755)
    const program = `
      import { readFileSync } from 'node:fs'
      import { connect } from 'node:net'
      import { SharedDatastore } from ${JSON.stringify(new URL('../dist/index.js', import.meta.url))}
      const [folder, socket] = process.argv.slice(1)
      process.setgroups([]), process.setgid(${NOBODY}), process.setuid(${NOBODY})
      console.log(readFileSync(folder + '/data/CURRENT', 'utf8').slice(0, 8))
      console.log(await new SharedDatastore(folder, () => {}, { role: 'guest' }).open().catch((error) => error.code))
      connect(socket).on('error', (error) => console.log(error.code)).on('connect', () => process.exit())`
    const args = ['--input-type=module', '--eval', program, folder, socketIn(folder)]
    expect((await promisify(execFile)(process.execPath, args)).stdout).toBe('MANIFEST\nERR_LOCKED\nEACCES\n')
  })

  test('is not trusted with a socket in our meeting place', async () => {
    const { folder } = await pair()
    chownSync(socketIn(folder), NOBODY, NOBODY)
    await expect(joinAt(folder)).rejects.toThrow(`shared by another OS user (${NOBODY})`)
  })

  test("is joined by root only if the store's folder is theirs", async () => {
    const { folder } = await pair()
    chownSync(dirname(socketIn(folder)), NOBODY, NOBODY)
    await expect(joinAt(folder)).rejects.toThrow(`shared by another OS user (${NOBODY})`)
    chownSync(folder, NOBODY, NOBODY)
    expect((await joinAt(folder)).role).toBe('guest')
  })
})
