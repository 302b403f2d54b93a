import { createHash, randomBytes } from 'node:crypto'
import { changesHandler, remoteJournal } from 'cairnstore/replica'
import { expect, test } from 'vitest'
import { brief, briefs, collect, commitRange, newJournal, put, remove } from '../../../test/journal/support.js'
import { bytes } from '../../../test/support/values.js'
import { cutting, listen, serve } from './support.js'

const OURS = { 'cairnstore-protocol': '1' }
const bulk = (fill) => Array.from({ length: 60 }, (_, index) => put(`/bulk/${index}`, fill.repeat(10_000)))
/** Far quicker to compare than arrays of bytes are. */
const printed = (messages) =>
  messages.map((message) => ({
    ...message,
    changes: message.changes?.map((change) => ({
      ...change,
      value: change.value && createHash('sha256').update(change.value).digest('hex'),
    })),
  }))
const changesIn = (messages) =>
  printed(messages).flatMap(({ kind, changes = [] }) => changes.map((change) => ({ kind, ...change })))

async function history(largeBytes = 10) {
  const journal = newJournal()
  const { token } = await journal.head()
  await journal.commit([...bulk('a'), put('/empty', ''), put('/日\n\0😀')], { watermark: 1, id: 'one' })
  await journal.commit([...bulk('b'), remove('/empty')], { watermark: 2 })
  await journal.rollbackTo(1)
  await journal.commit([put('/large', randomBytes(largeBytes))], { watermark: 2 })
  await journal.finalize(1)
  return { journal, token }
}

test('it yields the same messages as the journal, values over the line limit included', async () => {
  const { journal, token } = await history(2_000_000)
  const remote = remoteJournal(await serve(journal, { token: 'sesame' }), { token: 'sesame' })
  for (const options of [undefined, { from: token }, { from: 'now' }, { from: token, prefix: '/bulk' }]) {
    expect(printed(await collect(remote.changes(options)))).toStrictEqual(
      printed(await collect(journal.changes(options))),
    )
  }
})

test('wherever the connection is cut, there is no gap or repeat', async () => {
  const { journal, token } = await history()
  const cuts = []
  const remote = remoteJournal(await serve(cutting(journal, cuts)), { retryMs: 1 })
  for (const from of [token, 'start']) {
    const whole = printed(await collect(journal.changes({ from })))
    for (let cut = 0; cut < whole.length; cut++) {
      cuts.splice(0, Infinity, cut, 1)
      expect(printed(await collect(remote.changes({ from })))).toEqual(whole)
    }
  }
})

const data = (...keys) => ({ kind: 'data', changes: keys.map((key) => ({ key, value: bytes(key), watermark: 0 })) })
const checkpoint = (token) => ({ kind: 'checkpoint', cursor: { token, watermark: 0 }, finalized: undefined })

/** Reads from a source that sends these messages on each connection in turn, and cuts all but the last. */
async function readAcross(...connections) {
  async function* changes() {
    yield* connections.shift().map((message, count) => ({ count, ...message }))
    if (connections.length > 0) throw new Error('Cut')
  }
  return briefs(remoteJournal(await serve({ changes }), { retryMs: 1 }).changes({ from: 't0' }))
}

test('nor is there where the next connection sets its checkpoints otherwise', async () => {
  expect(
    await readAcross(
      [data('/1', '/2', '/3'), data('/4')],
      [data('/1'), checkpoint('t1')],
      [data('/1'), checkpoint('t1'), data('/2', '/3', '/4'), checkpoint('t4')],
    ),
  ).toEqual(['data /1=/1@0 /2=/2@0 /3=/3@0', 'data /4=/4@0', 'checkpoint 0'])
})

test.each([[[checkpoint('t0')]], [[data('/other', '/2'), checkpoint('t2')]]])(
  'a source that comes back without changes that it had sent is CursorError (%#)',
  async (afterwards) => {
    await expect(readAcross([data('/1'), data('/2')], afterwards)).rejects.toMatchObject({ code: 'ERR_CURSOR' })
  },
)

test('a listing that is cut while the source changes rejects, and repeats nothing', async () => {
  const { journal } = await history()
  const url = await serve(cutting(journal, [2], () => journal.delete('/bulk/0')))
  const seen = []
  const reading = (async () => {
    for await (const message of remoteJournal(url, { retryMs: 1 }).changes()) seen.push(message)
  })()
  await expect(reading).rejects.toMatchObject({ code: 'ERR_IO', transient: true })
  expect([seen.length, changesIn(seen)[0].key]).toEqual([1, '/bulk/0'])
})

test('a live stream outlasts a restart of the journal, until it is aborted', async () => {
  const journal = newJournal()
  const controller = new AbortController()
  const remote = remoteJournal(await serve(journal), {
    retryMs: 1,
    onRetry: () =>
      void journal
        .open()
        .then(() => commitRange(journal, 1, 1))
        .catch(() => {}),
  })
  const stream = remote.changes({ live: true, prefix: '/rows', signal: controller.signal })
  expect(brief((await stream.next()).value)).toBe('checkpoint -1')
  await journal.close()
  expect([(await stream.next()).value, (await stream.next()).value].map(brief)).toEqual([
    'data /rows/1=1a@1',
    'checkpoint 1',
  ])
  const waiting = stream.next()
  controller.abort('enough')
  await expect(waiting).rejects.toBe('enough')
})

test('a bad cursor or bearer token is not tried again', async () => {
  const handler = changesHandler(newJournal(), { token: 'sesame' })
  let requests = 0
  const url = await listen((...args) => (requests++, handler(...args)))
  const read = (token, from) => collect(remoteJournal(url, { token }).changes({ from, live: true }))
  await expect(read('sesame', 'nonsense')).rejects.toMatchObject({ code: 'ERR_CURSOR' })
  await expect(read('sesame', 'two\nlines')).rejects.toMatchObject({ code: 'ERR_CURSOR' })
  await expect(read('wrong')).rejects.toThrow(/401.*bearer token/)
  expect(requests).toBe(2)
})

test.each([
  [302, 1],
  [404, 1],
  [408, 4],
  [429, 4],
  [502, 4],
])('status %i gets %i tries, with longer and longer waits', async (status, tries) => {
  const url = await listen((_request, response) => response.writeHead(status).end('<html>\n'))
  const delays = []
  const remote = remoteJournal(url, { retries: 3, retryMs: 4, onRetry: (_error, ms) => delays.push(ms) })
  await expect(collect(remote.changes())).rejects.toThrow(`answered ${status}`)
  expect(delays).toHaveLength(tries - 1)
  delays.forEach((ms, index) => expect(ms / 2 ** index).toSatisfy((base) => base >= 2 && base <= 4))
})

test.each([
  ['says nothing', () => {}],
  ['falls silent', (response) => response.writeHead(200, OURS).write('{"kind":"heartbeat"}\n')],
  ['ends without saying so', (response) => response.writeHead(200, OURS).end('{"kind":"hear')],
  ['drops the connection', (response) => response.writeHead(200, OURS).write('{', () => response.destroy())],
])('a server that %s is tried again', async (_name, misbehave) => {
  const handler = changesHandler(newJournal())
  let requests = 0
  const url = await listen((request, response) => (requests++ === 0 ? misbehave(response) : handler(request, response)))
  expect(await briefs(remoteJournal(url, { timeoutMs: 200, retryMs: 1, retries: Infinity }).changes())).toEqual([
    'checkpoint -1',
  ])
})

test.each([
  [{}, '<html>', 'ERR_INVALID_ARGUMENT'],
  [{ 'cairnstore-protocol': '3' }, '', 'ERR_UNSUPPORTED'],
  [OURS, 'nonsense\n', 'ERR_CORRUPT'],
  [OURS, '{"kind":"data","changes":[{"key":"/a","watermark":0}]}\n', 'ERR_CORRUPT'],
  [OURS, '{"kind":"data","changes":[{"key":"/a","watermark":0,"value":"!"}]}\n', 'ERR_CORRUPT'],
  [OURS, 'x'.repeat(2 ** 20 + 1), 'ERR_LIMIT'],
])('an answer that is not a change stream (%#) is refused', async (headers, body, code) => {
  const url = await listen((_request, response) => response.writeHead(200, headers).end(body))
  await expect(collect(remoteJournal(url).changes({ live: true }))).rejects.toMatchObject({ code })
})

test.each([
  'localhost:7070',
  'ftp://127.0.0.1',
  'http://user:secret@127.0.0.1',
  'http://127.0.0.1/?live=true',
  undefined,
])('the URL %s is refused', (url) => expect(() => remoteJournal(url)).toThrow(/^url must (?!.*secret)/))
