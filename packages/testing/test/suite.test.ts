import { existsSync, readFileSync, readdirSync } from 'node:fs'
import { fileURLToPath } from 'node:url'
import { describe, expect, test } from 'vitest'
import { MeasureDatastore } from 'cairnstore'
import { conformanceCases, testConformance } from 'cairnstore/testing'
import { conform } from '../../../test/support/conformance.js'
import { MapDatastore } from '../../../test/conformance/map-datastore.js'
import { handWritten } from '../../core/test/stores.js'

const create = () => new MapDatastore()
const named = (start, subject) => conformanceCases(subject).find(({ name }) => name.startsWith(start))

function createHandWritten() {
  const store = handWritten({ [Symbol.asyncDispose]: () => store.close() })
  return store
}

describe('a hand-written store', () => conform({ create: createHandWritten, scale: 0.1 }))

describe('a hand-written store under a wrapper', () =>
  conform({ create: createHandWritten, wrap: (child) => new MeasureDatastore(child), scale: 0.1 }))

describe('a store with low limits and no atomic batches', () =>
  conform({
    create: () => new MapDatastore({ atomicBatch: false, maxKeyBytes: 32, maxValueBytes: 64 }),
    scale: 0.1,
  }))

test('a case that the traits rule out says why, and tells a runner that can skip', async () => {
  expect(await named('lifecycle: a new instance', { create }).run()).toEqual({
    skipped: expect.stringContaining('durable'),
  })
  const bodies = new Map()
  testConformance((name, body) => bodies.set(name, body), { create })
  const body = bodies.get('jobs: diskUsage counts what is stored')
  const reasons = []
  await body({ skip: (reason) => reasons.push(reason) })
  await body()
  expect(reasons).toEqual(['no store has diskUsage'])
  expect(body).toHaveLength(0)
})

test('after a failure, the store is closed, then deferred steps run, and the folder goes', async () => {
  const events = []
  let folder
  class Forgetful extends MapDatastore {
    _batch() {}
    _close() {
      events.push('closed')
    }
  }
  const run = named('values: every way', {
    create({ location, defer }) {
      folder = location
      defer(() => events.push(`deferred, folder ${existsSync(location)}`))
      return new Forgetful()
    },
  }).run()
  await expect(run).rejects.toThrow('get of "/k" after put: expected <5 bytes "first">, got undefined.')
  expect(events).toEqual(['closed', 'deferred, folder true'])
  expect(existsSync(folder)).toBe(false)
})

test('a seed repeats its calls, and a failure names it', async () => {
  class Lossy extends MapDatastore {
    _batch(operations) {
      super._batch(operations.filter(({ type }) => type === 'put'))
    }
  }
  const message = (seed) =>
    named('model', { create: () => new Lossy(), seed })
      .run()
      .catch((error) => error.message)
  expect(await message(7)).toContain('With seed 7')
  expect(await message(7)).toBe(await message(7))
  expect((await message(8)).replace('seed 8', 'seed 7')).not.toBe(await message(7))
})

test.each([
  undefined,
  {},
  { create, scale: 0 },
  { create, seed: 'x' },
  { create, wrap: 1 },
  { create, readOnly: true },
])('the subject %j is refused at once', (subject) =>
  expect(() => conformanceCases(subject)).toThrow(expect.objectContaining({ code: 'ERR_INVALID_ARGUMENT' })),
)

test('only the entry for Node, the case for backups and the crash harness import from Node', () => {
  const source = fileURLToPath(new URL('../src/', import.meta.url))
  const read = (file) => readFileSync(source + file, 'utf8')
  const portable = readdirSync(source, { recursive: true }).filter((file) =>
    /^(?!index|backups|crash).*\.ts$/.test(file),
  )
  expect(portable).toContain('browser.ts')
  expect(
    portable.filter((file) => /from '(node:|#backup|.*\/backups|.*\/crash\/|\.+\/index)/.test(read(file))),
  ).toEqual([])
})
