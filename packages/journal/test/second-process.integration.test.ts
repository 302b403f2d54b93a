import { expect, onTestFinished, test } from 'vitest'
import { WrappingDatastore, gc, snapshot } from 'cairnstore'
import { JournalDatastore } from 'cairnstore/journal'
import { SqliteDatastore } from 'cairnstore/sqlite'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes, latch, text } from '../../../test/support/values.js'

const put = (key, value) => ({ type: 'put', key, value: bytes(value) })

/** Awaits `afterBatch` once each batch is written. */
class Stepping extends WrappingDatastore {
  afterBatch

  async batch(operations, options) {
    await super.batch(operations, options)
    await this.afterBatch?.()
  }
}

/** Two journals on one folder, as two processes have them. */
async function pair() {
  const folder = tempFolder()
  const writer = new JournalDatastore(new Stepping(new SqliteDatastore(folder)), { keepBytes: 0 })
  const reader = new JournalDatastore(new SqliteDatastore(folder))
  onTestFinished(() => Promise.all([writer.close(), reader.close()]))
  await writer.commit([put('/a', '1')], { watermark: 1 })
  await reader.open()
  return { writer, reader }
}

async function liveStreamOf(journal) {
  const stream = journal.changes({ from: 'now', live: true })[Symbol.asyncIterator]()
  await stream.next()
  return async () => (await stream.next()).value
}

test("a live stream gets the commits and rollbacks of another process's writer", async () => {
  const { writer, reader } = await pair()
  const next = await liveStreamOf(reader)
  const waiting = next()
  await writer.commit([put('/a', '2')], { watermark: 2 })
  expect(await waiting).toMatchObject({ kind: 'data', changes: [{ key: '/a', value: bytes('2') }] })
  expect(await next()).toMatchObject({ kind: 'checkpoint', cursor: { watermark: 2 } })
  await writer.rollbackTo(1)
  expect(await next()).toMatchObject({ kind: 'rewind', changes: [{ key: '/a', value: bytes('1') }] })
}, 10_000)

test("a live stream that the writer's gc has overtaken is a CursorError", async () => {
  const { writer, reader } = await pair()
  const next = await liveStreamOf(reader)
  for (const watermark of [2, 3]) await writer.commit([put('/a', 'x')], { watermark })
  await writer.finalize(3)
  await gc(writer)
  await expect(next()).rejects.toMatchObject({ code: 'ERR_CURSOR', message: expect.stringContaining('has pruned') })
}, 10_000)

test("no read is answered from the middle of another process's rollback", async () => {
  const { writer, reader } = await pair()
  const large = ['/x', '/y', '/z'].map((key) => ({ type: 'put', key, value: new Uint8Array(2 << 20) }))
  await writer.batch(large)
  await writer.commit([put('/a', '2'), ...large.map(({ key }) => put(key, '2'))], { watermark: 2 })
  const [begun, goOn] = [latch(), latch()]
  writer.child.afterBatch = () => (begun.open(), goOn.opened)
  const rollback = writer.rollbackTo(1)
  await begun.opened
  const view = await snapshot(reader)
  const reads = [reader, view].flatMap((each) => [
    each.get('/a'),
    each.getMany(['/a', '/z']),
    each.has('/a'),
    each.queryKeys().toArray(),
  ])
  const outcomes = await Promise.allSettled(reads)
  goOn.open()
  await rollback
  expect(outcomes).toMatchObject(reads.map(() => ({ reason: { code: 'ERR_IO', transient: true } })))
  expect(text(await reader.get('/a'))).toBe('1')
})
