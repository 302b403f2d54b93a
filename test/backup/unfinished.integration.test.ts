import { spawnSync } from 'node:child_process'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { ClassicLevel } from 'classic-level'
import { describe, expect, test, vi } from 'vitest'
import { BaseDatastore, MountDatastore, NamespaceDatastore, check, gc, scrub, snapshot } from 'cairnstore'
import { backup, restore } from 'cairnstore/backup'
import { openStore } from 'cairnstore/config'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import { tempFolder } from '../support/folders.js'
import { LAYOUT_KEY } from '../support/stored.js'
import { bytes, contents, text } from '../support/values.js'
import { STACKS } from './stacks.js'
import { backupOf, closedAfterTest, code, filled, streamOf } from '../../packages/backup/test/support.js'

const VALUES = { '/a/1': 'x'.repeat(300_000), '/a/2': 'two', '/b/1': 'y'.repeat(300_000), '/b/2': 'four' }
const UNFINISHED = code('ERR_CORRUPT', 'did not finish')
const source = async () => streamOf(await backupOf(await filled(VALUES)))

async function abortedRestore(store) {
  const controller = new AbortController()
  const onProgress = ({ phase }) => phase === 'restore' && controller.abort('stop')
  await expect(restore(await source(), store, { signal: controller.signal, onProgress })).rejects.toBe('stop')
}

async function expectReported(store) {
  for (const job of [check, scrub]) {
    await expect(job(store)).rejects.toMatchObject(code('ERR_MAINTENANCE', 'did not finish'))
    expect((await job(store, { dryRun: true })).findings[0]).toMatchObject({ repaired: false })
  }
  await expect(backupOf(store)).rejects.toMatchObject(UNFINISHED)
}

/** An author's back end over `rows`, which outlive it, but keep no layout. It can fail from its nth write on. */
class Custom extends BaseDatastore {
  constructor(rows, failure = { writesLeft: Infinity }) {
    super({ type: 'custom', durable: true })
    Object.assign(this, { rows, failure })
  }

  _get(key) {
    return this.rows.get(key)
  }

  _batch(operations) {
    if (operations[0].key === LAYOUT_KEY) return
    if (this.failure.writesLeft-- <= 0) throw new Error('power cut')
    return this.rows.batch(operations)
  }

  _scan(range) {
    return this.rows.scan(range)
  }

  _sync() {}
}

test.each(Object.keys(STACKS))('a restore into %s that is killed is refused until it is run again', async (name) => {
  const folder = tempFolder()
  const file = join(folder, 'backup')
  await backup(await filled(VALUES), file)
  await (await filled({ '/a/old': 'gone', '/b/1': 'replaced' }, STACKS[name](folder))).close()
  const child = spawnSync(process.execPath, [
    fileURLToPath(new URL('killed-restore.js', import.meta.url)),
    name,
    folder,
    file,
  ])
  expect([child.signal, text(child.stderr)]).toEqual(['SIGKILL', ''])

  if (name === 'level') await expect(openStore(join(folder, 'level'))).rejects.toMatchObject(UNFINISHED)
  const store = closedAfterTest(STACKS[name](folder))
  await expect(store.get('/a/1')).rejects.toMatchObject(UNFINISHED)
  await expect(store.put('/b/1', bytes(''))).rejects.toMatchObject(UNFINISHED)
  await expect(contents(store)).rejects.toMatchObject(UNFINISHED)
  await expectReported(store)

  await restore(file, store)
  expect(await contents(store)).toEqual(VALUES)
  await store.close()
  const reopened = closedAfterTest(STACKS[name](folder))
  expect(await contents(reopened)).toEqual(VALUES)
  expect((await scrub(reopened)).findings).toEqual([])
  await expect(restore(file, reopened)).rejects.toMatchObject(code('ERR_INVALID_ARGUMENT', 'not empty'))
})

test.each([false, true])(
  'a restore that dies at any write changes nothing, or is reported (replace: %s)',
  async (replace) => {
    const old = replace ? { '/a/old': '1', '/b/old': '2' } : {}
    let reported = 0
    for (let writes = 0; ; writes++) {
      const rows = { '/a': new MemoryDatastore(), '/b': new MemoryDatastore() }
      const create = (failure?) =>
        new MountDatastore({ '/a': new Custom(rows['/a'], failure), '/b': new Custom(rows['/b'], failure) })
      await filled(old, create())
      const error = await restore(await source(), create({ writesLeft: writes }), { replace }).then(
        () => {},
        (error) => error,
      )
      if (!error) break
      expect(error).toMatchObject(code('ERR_IO', 'power cut'))
      if (writes === 0) {
        expect(await contents(new MountDatastore(rows))).toEqual(old)
        continue
      }
      await expectReported(create())
      reported++
      await restore(await source(), create())
      expect(await contents(new MountDatastore(rows))).toEqual(VALUES)
    }
    expect(reported).toBeGreaterThan(4)
  },
)

describe('an unfinished restore', () => {
  test('stops every call in the same process, but not gc', async () => {
    const store = closedAfterTest(new LevelDatastore(tempFolder()))
    await abortedRestore(store)
    const calls = [
      store.has('/k'),
      store.getMany(['/k']),
      store.delete('/k'),
      store.batch([{ type: 'delete', key: '/k' }]),
    ]
    await Promise.all([...calls, snapshot(store)].map((call) => expect(call).rejects.toMatchObject(UNFINISHED)))
    await expect(store.batch([null])).rejects.toMatchObject(code('ERR_INVALID_ARGUMENT'))
    expect((await gc(store)).ran).toHaveLength(1)
  })

  test('into a namespace leaves its neighbours working, and gives no leave to replace them', async () => {
    const shared = closedAfterTest(new LevelDatastore(tempFolder()))
    const [one, other] = ['/t1', '/t11'].map((prefix) => new NamespaceDatastore(shared, prefix))
    await filled({ '/k': 'mine' }, other)
    await abortedRestore(one)
    await expectReported(one)
    await expectReported(shared)
    expect(await contents(other)).toEqual({ '/k': 'mine' })
    expect((await check(other)).findings).toEqual([])
    for (const store of [other, shared]) {
      await expect(restore(await source(), store)).rejects.toMatchObject(code('ERR_INVALID_ARGUMENT', 'not empty'))
    }

    await restore(await source(), other, { replace: true })
    await expect(one.get('/a/1')).rejects.toMatchObject(UNFINISHED)
    await restore(await source(), shared, { replace: true })
    expect(await contents(shared)).toEqual(VALUES)
  })

  test('into one back end gives no leave to replace a stack around it', async () => {
    const part = new MemoryDatastore()
    await abortedRestore(part)
    const stack = new MountDatastore({ '/a': part, '/': await filled({ '/k': 'precious' }) })
    await expect(restore(await source(), stack)).rejects.toMatchObject(code('ERR_INVALID_ARGUMENT', 'not empty'))
  })

  test.each([0, 1])('that marked only side %i of a mirror is read around, reported and finished', async (marked) => {
    const root = tempFolder()
    const folders = [join(root, 'one'), join(root, 'two')]
    const create = () => closedAfterTest(STACKS['a mirror'](root))
    await (await filled({ '/old': 'whole' }, create())).close()
    const db = new ClassicLevel(folders[marked])
    await db.put('/.cairnstore/restoring', '[1,["",2]]')
    await db.close()

    const store = create()
    expect(await contents(store)).toEqual({ '/old': 'whole' })
    await expectReported(store)
    await restore(await source(), store)
    expect((await scrub(store)).findings).toEqual([])
    expect(store.status().degraded).toBe(false)
    await store.close()
    for (const folder of folders) {
      const side = await contents(closedAfterTest(new LevelDatastore(folder)))
      expect(Object.entries(side).filter(([key]) => !key.startsWith('/.cairnstore/'))).toEqual(Object.entries(VALUES))
    }
  })

  test('is reported and finished on a hand-written store', async () => {
    const inner = new Custom(new MemoryDatastore())
    const methods = ['open', 'close', 'get', 'getMany', 'has', 'put', 'delete', 'batch', 'sync', 'scan', 'query']
    const create = () => ({
      traits: inner.traits,
      ...Object.fromEntries(methods.map((name) => [name, inner[name].bind(inner)])),
    })
    await abortedRestore(create())
    await expect(check(create())).rejects.toMatchObject(code('ERR_MAINTENANCE', 'did not finish'))
    await restore(await source(), create())
    expect(await contents(inner)).toEqual(VALUES)
  })

  test.each([
    ['a newer version is left alone', '[2,{}]', 'ERR_UNSUPPORTED'],
    ['damage still counts', '[1,[', 'ERR_CORRUPT'],
  ])('with a marker of %s', async (_, marker, expected) => {
    const folder = tempFolder()
    const db = new ClassicLevel(folder)
    await db.batch([
      { type: 'put', key: '/.cairnstore/restoring', value: marker },
      { type: 'put', key: '/k', value: '' },
    ])
    await db.close()
    const store = closedAfterTest(new LevelDatastore(folder))
    await expect(store.get('/k')).rejects.toMatchObject(code(expected))
    const outcome = await restore(await source(), store, { replace: true }).catch((error) => error)
    expect(outcome).toMatchObject(expected === 'ERR_CORRUPT' ? { entries: 4 } : code(expected))
  })
})

test('a call made while a restore writes waits, and sees all of it', async () => {
  const store = await filled({ '/b/2': 'old' })
  let read
  const onProgress = ({ phase }) => phase === 'restore' && (read ??= store.get('/b/2'))
  await restore(await source(), store, { replace: true, onProgress })
  expect(text(await read)).toBe('four')
})

test("an author's back end is asked for a marker and a layout once, as it opens", async () => {
  const store = new Custom(new MemoryDatastore())
  const reads = vi.spyOn(store, '_get')
  await store.put('/k', bytes(''))
  await gc(store)
  await store.close()
  expect(reads.mock.calls.map(([key]) => key)).toEqual(['/.cairnstore/restoring', LAYOUT_KEY])
})
