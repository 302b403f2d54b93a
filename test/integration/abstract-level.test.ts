import { join } from 'node:path'
import { gc, scrub } from 'cairnstore'
import { fromAbstractLevel, toAbstractLevel } from 'cairnstore/abstract-level'
import { backup, restore } from 'cairnstore/backup'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import { SqliteDatastore } from 'cairnstore/sqlite'
import { ClassicLevel } from 'classic-level'
import { MemoryLevel } from 'memory-level'
import { Quadstore } from 'quadstore'
import { RaveLevel } from 'rave-level'
import { DataFactory } from 'rdf-data-factory'
import { describe, expect, test } from 'vitest'
import { conform } from '../support/conformance.js'
import { root } from '../support/docs.js'
import { tempFolder } from '../support/folders.js'
import { run } from '../support/installing.js'
import { bytes, contents } from '../support/values.js'

test.each([
  ['memory', 4696],
  ['level', 4702],
  ['sqlite', 4702],
  ['memory without snapshots', 4328],
])(
  "abstract-level's own suite passes on toAbstractLevel over %s, with %i assertions",
  async (subject, count) => {
    const tap = await run(root, process.execPath, 'test/integration/abstract-level-suite.js', subject, tempFolder())
    expect(tap).toContain(`# tests ${count}\n# pass  ${count}\n`)
  },
  600_000,
)

test('Quadstore runs on a stack, beside its jobs, and on a backup of it in another engine', async () => {
  const dataFactory = new DataFactory()
  const node = (name) => dataFactory.namedNode(`urn:test:${name}`)
  const age = (years) =>
    dataFactory.literal(String(years), dataFactory.namedNode('http://www.w3.org/2001/XMLSchema#integer'))
  const quads = Array.from({ length: 100 }, (_, id) => dataFactory.quad(node(`é/${id}/`), node('age'), age(id)))
  const teenagers = async (graph) => {
    const { items } = await graph.get({
      predicate: node('age'),
      object: { termType: 'Range', gte: age(13), lt: age(20) },
    })
    return items.map(({ subject }) => subject.value)
  }
  const left = [13, 14, 17, 18, 19].map((id) => `urn:test:é/${id}/`)

  const backend = toAbstractLevel(new LevelDatastore(tempFolder()))
  const graph = new Quadstore({ backend, dataFactory })
  await graph.open()
  await graph.multiPut(quads)
  await graph.multiDel(quads.slice(15, 17))
  for (const job of [gc, scrub])
    expect(await job(backend.store)).toMatchObject({ ran: [{ type: 'level' }], findings: [] })
  expect(await teenagers(graph)).toEqual(left)
  const file = join(tempFolder(), 'graph.backup')
  await backup(backend.store, file)
  await graph.close()

  await using store = new SqliteDatastore(tempFolder())
  await restore(file, store)
  const restored = new Quadstore({ backend: toAbstractLevel(store), dataFactory })
  await restored.open()
  expect([await teenagers(restored), (await restored.get({})).items.length]).toEqual([left, 98])
  await restored.close()
})

// It cannot be opened again after a close, which the conformance suite needs.
test('two stores share a rave-level database, which is on abstract-level 1', async () => {
  const folder = tempFolder()
  await using first = fromAbstractLevel(new RaveLevel(folder))
  await first.batch(['/b', '/a'].map((key) => ({ type: 'put', key, value: bytes(key) })))
  await using second = fromAbstractLevel(new RaveLevel(folder))
  expect(await contents(second)).toEqual({ '/a': '/a', '/b': '/b' })
  await expect(second.batch([], { expect: [{ key: '/c', value: undefined }] })).rejects.toThrow('shared: false')
  await second.delete('/a')
  expect([await first.get('/a'), await first.has('/a'), await first.has('/b')]).toEqual([undefined, false, true])
})

/** A database opens by itself, also in a case that never opens our store. */
function closedAfter({ defer }, db) {
  defer(() => db.close())
  return db
}

const subjects = {
  'memory-level': () => fromAbstractLevel(new MemoryLevel()),
  'classic-level': (place) =>
    fromAbstractLevel(closedAfter(place, new ClassicLevel(place.location)), { durable: true }),
  'a sublevel among other keys'(place) {
    const db = closedAfter(place, new ClassicLevel(place.location, { valueEncoding: 'json' }))
    const filled = db.batch(['!a!/k', '!stored!/k', '/k'].map((key) => ({ type: 'put', key, value: 1 })))
    place.defer(() => filled)
    return fromAbstractLevel(db.sublevel('store', { valueEncoding: 'json' }))
  },
  'both bridges': () => fromAbstractLevel(toAbstractLevel(new MemoryDatastore()), { maxKeyBytes: 2000 }),
}

describe.each(Object.entries(subjects))('fromAbstractLevel of %s', (_name, create) => conform({ create }))
