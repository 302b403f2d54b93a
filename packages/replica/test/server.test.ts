import { once } from 'node:events'
import { get } from 'node:http'
import { IOError } from 'cairnstore'
import { changesHandler, serveChanges } from 'cairnstore/replica'
import { expect, onTestFinished, test, vi } from 'vitest'
import { commitRange, newJournal } from '../../../test/journal/support.js'
import { latch } from '../../../test/support/values.js'
import { serve } from './support.js'

async function ask(url, options?) {
  const response = await fetch(url, options)
  const lines = (await response.text()).split('\n').filter(Boolean)
  return { status: response.status, lines: lines.map((line) => JSON.parse(line)) }
}

/** A response that nobody reads. */
async function openStream(url, headers = {}) {
  const request = get(url, { agent: false, headers }).on('error', () => {})
  onTestFinished(() => void request.destroy())
  return (await once(request, 'response'))[0].on('error', () => {})
}

test('it serves lines of JSON on loopback, resuming from the header', async () => {
  const journal = newJournal()
  const { token } = await commitRange(journal, 1, 1)
  const cursor = await commitRange(journal, 2, 2)
  const url = await serve(journal)
  expect(url).toMatch(/^http:\/\/127\.0\.0\.1:\d+\/$/)
  expect(await ask(`${url}any/path?prefix=/rows`, { headers: { 'Cairnstore-From': token } })).toEqual({
    status: 200,
    lines: [
      { count: 0, kind: 'data', changes: [{ key: '/rows/2', value: 'MmE=', watermark: 2 }], nextCheckpoint: cursor },
      { count: 1, kind: 'checkpoint', cursor, finalized: null },
      { kind: 'end' },
    ],
  })
})

test.each([
  ['', { headers: { 'cairnstore-from': 'nonsense' } }, 410, 'ERR_CURSOR'],
  ['', { headers: { 'cairnstore-from': '' } }, 410, 'ERR_CURSOR'],
  ['', { headers: { 'cairnstore-protocol': '3' } }, 400, 'ERR_UNSUPPORTED'],
  ['?from=now', {}, 400, 'ERR_INVALID_ARGUMENT'],
  ['?live=1', {}, 400, 'ERR_INVALID_ARGUMENT'],
  [`?prefix=${'x'.repeat(5000)}`, {}, 400, 'ERR_LIMIT'],
  ['', { method: 'POST' }, 405, 'ERR_INVALID_ARGUMENT'],
])('a bad request (%#) gets a 4xx that names the error', async (query, options, status, code) => {
  expect(await ask((await serve(newJournal())) + query, options)).toMatchObject({
    status,
    lines: [{ kind: 'error', code }],
  })
})

test('only the right bearer token gets in', async () => {
  const url = await serve(newJournal(), { token: 'sesame' })
  const statusWith = async (authorization) =>
    (await ask(url, { headers: authorization ? { authorization } : {} })).status
  for (const wrong of [undefined, 'Bearer', 'Bearer sesam', 'Bearer sesame2', 'Basic sesame', 'sesame']) {
    expect(await statusWith(wrong)).toBe(401)
  }
  expect([await statusWith('Bearer sesame'), await statusWith('bearer sesame')]).toEqual([200, 200])
})

test('without a bearer token, nothing but loopback is served', async () => {
  const journal = newJournal()
  const url = await serve(journal)
  expect((await openStream(url, { host: 'store.example:80' })).statusCode).toBe(403)
  for (const host of ['localhost:1', '[::1]:1']) expect((await openStream(url, { host })).statusCode).toBe(200)

  const response = { req: { headers: {} }, writeHead: vi.fn(), end: vi.fn() }
  changesHandler(journal)(
    { method: 'GET', headers: { host: 'localhost' }, socket: { localAddress: '192.0.2.1' } },
    response,
  )
  expect(response.writeHead.mock.calls[0][0]).toBe(403)
})

test('bad options are refused', async () => {
  const journal = newJournal()
  for (const options of [
    { token: '' },
    { token: 'secret\n' },
    { port: 70_000 },
    { maxConnections: 0 },
    { heartbeatMs: Infinity },
  ]) {
    await expect(serveChanges(journal, options)).rejects.toMatchObject({ code: 'ERR_INVALID_ARGUMENT' })
  }
  await expect(serveChanges(journal.child)).rejects.toMatchObject({ code: 'ERR_INVALID_ARGUMENT' })
  const port = Number(new URL(await serve(journal)).port)
  await expect(serveChanges(journal, { port })).rejects.toMatchObject({ code: 'ERR_IO' })
})

test('a stream over the limit gets 429, until another has gone', async () => {
  const url = await serve(newJournal(), { maxConnections: 1 })
  const first = await openStream(`${url}?live=true`)
  expect(await ask(url)).toMatchObject({ status: 429 })
  first.destroy()
  await vi.waitFor(async () => expect((await ask(url)).status).toBe(200), { timeout: 60_000 })
})

test('an idle stream has heartbeats', async () => {
  const response = await openStream(`${await serve(newJournal(), { heartbeatMs: 5 })}?live=true`)
  let body = ''
  for await (const chunk of response) if (/checkpoint[^]*heartbeat[^]*heartbeat/.test((body += chunk))) break
  expect(body).toContain('{"kind":"heartbeat"}\n')
})

test('a client that reads nothing holds up its source, and is cut off in the end', async () => {
  const ended = latch()
  let count = 0
  async function* changes() {
    try {
      for (; count < 10_000; count++) {
        yield { count, kind: 'data', changes: [{ key: '/k', value: new Uint8Array(100_000), watermark: 0 }] }
      }
    } finally {
      ended.open()
    }
  }
  await openStream(await serve({ changes }, { stallMs: 200 }))
  await ended.opened
  // What the sockets' buffers hold.
  expect(count).toBeLessThan(500)
})

test("the journal's own failures go to onError, and clients learn only their code", async () => {
  const errors = []
  const failure = new IOError('/srv/secret/data: no space')
  const changes = () => {
    throw failure
  }
  expect(await ask(await serve({ changes }, { onError: (error) => errors.push(error) }))).toEqual({
    status: 500,
    lines: [{ kind: 'error', code: 'ERR_IO', message: 'The journal could not be read.' }],
  })
  expect(errors).toEqual([failure])
})
