import { readdirSync } from 'node:fs'
import { join } from 'node:path'
import { WrappingDatastore, findCapability } from 'cairnstore'
import { initStore, openStore } from 'cairnstore/config'
import { afterEach, describe, expect, test, vi } from 'vitest'
import { bytes, text } from '../../../test/support/values.js'
import { flatfs, folderWithSpec, level, memory, mount, wrap } from './specs.js'

afterEach(() => vi.unstubAllEnvs())

async function pathsIn(spec, options?) {
  const store = await openStore(folderWithSpec(spec), options)
  await store.close()
  return findCapability(store, () => true).map(({ path }) => path)
}

/** Both ways in refuse the spec alike, and create nothing. */
async function refusal(spec, options?) {
  const folder = folderWithSpec(spec)
  const error = await initStore(folder, options).catch((error) => error)
  expect(error).toBeInstanceOf(Error)
  await expect(openStore(folder, options)).rejects.toThrow(error.message)
  expect(readdirSync(folder)).toEqual(['cairnstore.json'])
  return { code: error.code, message: error.message.replace(join(folder, 'cairnstore.json'), 'spec') }
}

const indexing = (more) =>
  wrap('indexing', memory, { indexes: { by: { prefix: '/users', codec: 'json', fields: ['email'], ...more } } })
const nested = (depth) => (depth === 1 ? memory : wrap('measure', nested(depth - 1)))

describe('a bad spec', () => {
  test.each([
    ['', 'spec:1:1: not valid JSON: a value is missing, or the file is empty'],
    ['{"version": 1,\n "store": {"type" "memory"}}', 'spec:2:19: not valid JSON: colon expected'],
    ['{“version”: 1}', 'straight double quotes'],
    ['{"version": 1, "store": {"type": "memory"}} {}', 'end of file expected'],
    ['```json\n{}\n```', 'spec:1:1: not valid JSON: this is neither'],
    ['{"version": NaN}', 'a finite number'],
    ['{"path": "C:\\data"}', 'a backslash must be doubled'],
    ['[]', 'the spec must be an object, not an array'],
    ['{"store": {}}', 'version is missing'],
    ['{"version": "1"}', 'version must be a number, not a string'],
    ['{"version": 1}', 'store is missing'],
    ['{"version": 1, "store": {"type": "memory"}, "stor": 1}', 'spec:1:45: stor is not a field of the spec'],
    ['{"version": 1, "store": {"type": "level", "path": "a", "path": "b"}}', 'store.path is given twice'],
    ['{"version": 1, "store": {"type": "memory", "__proto__": {}}}', 'store.__proto__ is not a field'],
    [Buffer.from('\ufeff{"version": 1}', 'utf16le'), 'is not UTF-8 text'],
    [{ type: 'leveldb' }, 'store.type is "leveldb", which is unknown. The types are level, memory'],
    [{ type: 'constructor' }, 'which is unknown'],
    [{ type: 'level', paht: 'data' }, 'store.path is missing. It must be a string. Found here: "paht".'],
    [
      { ...flatfs(), snyc: true },
      'store.snyc is not a field of the type "flatfs". Its fields are type, path, sharding, sync, minFreeBytes.',
    ],
    [{ ...level(), '\u001b[2J': 1 }, 'store["\\u001b[2J"] is not a field'],
    [{ ...level(), mountpoint: '/' }, 'store.mountpoint is not a field'],
    [
      mount({ '/': level(), '/b': wrap('checksum', level(7)) }),
      'store.mounts[1].child.path must be a string, not a number',
    ],
    [mount({}), 'store.mounts is empty'],
    [mount({ '/a': memory, 'a/': memory }), 'store.mounts[1].mountpoint is "/a", as an earlier'],
    [mount({ '/a ': memory }), 'store.mounts[0].mountpoint is "/a "'],
    [mount({ '/': level('x'), '/b': level('./x/') }), 'store.mounts[1].path overlaps'],
    [mount({ '/': level('x/y'), '/b': flatfs('x') }), 'store.mounts[1].path overlaps'],
    [level(''), 'store.path is empty'],
    [level('.'), 'store.path holds the spec itself'],
    [level('~/data'), 'store.path starts with ~'],
    [level('data\blocks'), 'with a control character'],
    [wrap('cache', memory, { maxBytes: -1 }), 'store: maxBytes must be'],
    [wrap('expiring', memory, { ttlMs: null }), 'store.ttlMs must be a number, not null'],
    [wrap('measure', wrap('namespace', memory)), 'store.child.prefix is missing'],
    [wrap('indexing', memory), 'store.indexes is missing'],
    [wrap('indexing', memory, { indexes: [] }), 'store.indexes must be an object, not an array'],
    [indexing({ fields: 'email' }), 'store.indexes.by.fields must be an array, not a string'],
    [indexing({ fields: [1] }), 'store.indexes.by.fields must hold only strings and objects, not a number'],
    [indexing({ fields: [{ path: 'a', ignorecase: true }] }), 'store.indexes.by.fields[0].ignorecase is not a field'],
    [indexing({ totals: ['points '] }), 'store.indexes.by.totals has "points ", with white space'],
    [indexing({ fields: ['city', ' age'] }), 'store.indexes.by.fields has " age", with white space'],
    [indexing({ prefix: '/users ' }), 'store.indexes.by.prefix has "/users ", with white space'],
    [indexing({ uniqe: true }), 'store.indexes.by.uniqe is not a field of an index'],
    [indexing({ codec: 'text' }), 'store: The codec of the index "by" must be'],
  ])('%# is refused with its place', async (spec, message) => {
    expect(await refusal(spec)).toEqual({ code: 'ERR_INVALID_ARGUMENT', message: expect.stringContaining(message) })
  })

  test('of an unknown version is unsupported, whatever else it holds', async () => {
    expect(await refusal('{"version": 2, "stores": []}')).toEqual({
      code: 'ERR_UNSUPPORTED',
      message: expect.stringContaining('version is 2'),
    })
  })

  test('is over a limit past 1 MiB or 64 stores deep', async () => {
    const padded = (size) => JSON.stringify({ version: 1, store: memory }).padEnd(size)
    expect(await pathsIn(padded(2 ** 20))).toEqual(['memory'])
    expect(await pathsIn(nested(64))).toHaveLength(64)
    for (const spec of [padded(2 ** 20 + 1), nested(65), '['.repeat(500_000)]) {
      expect((await refusal(spec)).code).toBe('ERR_LIMIT')
    }
  })
})

test('a byte order mark, CRLF, comments and trailing commas change nothing', async () => {
  const spec = '\ufeff{ // ours\r\n"store": { /* small */ "type": "memory", },\r\n"version": 1.0, }\r\n'
  expect(await pathsIn(spec)).toEqual(['memory'])
})

test('each wrapper gets its fields', async () => {
  const expiring = wrap('expiring', wrap('checksum', memory), { ttlMs: 1000 })
  const cache = wrap('cache', wrap('namespace', expiring, { prefix: '/app' }), { maxBytes: 4096 })
  const blocks = wrap('content-addressed', memory, { verifyReads: false })
  const spec = wrap('measure', mount({ '/': cache, '/old': wrap('readonly', memory), '/b': blocks }), { name: 'main' })
  await using store = await openStore(folderWithSpec(spec))
  expect(store.name).toBe('main')
  expect(findCapability(store, (each) => !each.children).map(({ path }) => path)).toEqual([
    'measure > mount[/] > cache > namespace[/app] > expiring > checksum > memory',
    'measure > mount[/old] > readonly > memory',
    'measure > mount[/b] > content-addressed > memory',
  ])

  await store.put('/k', bytes('v'))
  expect(text(await store.get('/k'))).toBe('v')
  const later = vi.spyOn(Date, 'now').mockReturnValue(Date.now() + 1001)
  expect(await store.get('/k')).toBeUndefined()
  later.mockRestore()
})

describe("an app's own type", () => {
  class Tagged extends WrappingDatastore {}
  const seen = []
  const types = {
    tagged: async (spec) => {
      seen.push(spec.required('tag', 'string'), spec.optional('n', 'number'), spec.secret('keyEnv', 'TAG_KEY'))
      return new Tagged(await spec.child(), { type: 'tagged' })
    },
    broken: () => ({}),
  }

  test('reads its fields and its secret', async () => {
    vi.stubEnv('TAG_KEY', 'hush')
    expect(await pathsIn(wrap('tagged', memory, { tag: 'x' }), { types })).toEqual(['tagged', 'tagged > memory'])
    expect(seen).toEqual(['x', undefined, 'hush'])
  })

  test('is checked like the others', async () => {
    const messageFor = async (spec) => (await refusal(spec, { types })).message
    expect(await messageFor(wrap('tagged', memory, { tag: 'x' }))).toContain('variable TAG_KEY, which is not set')
    vi.stubEnv('TAG_KEY', 'hush')
    expect(await messageFor(wrap('tagged', memory, { tag: 'x', m: 1 }))).toContain('store.m is not a field')
    expect(await messageFor({ type: 'broken' })).toContain('is not a Datastore')
    await expect(openStore('x', { types: { a: 1 } })).rejects.toThrow('The type "a" must be a function')
  })
})

describe('a secret', () => {
  const postgres = { type: 'postgres', table: 't', connectionStringEnv: 'TEST_URL' }
  const s3 = { type: 's3', bucket: 'b', region: 'r', endpoint: 'http://127.0.0.1:1', accessKeyIdEnv: 'TEST_KEY' }

  test.each([
    [{ ...postgres, connectionString: 'postgres://u:hush@127.0.0.1:1/d' }, 'give its name in connectionStringEnv'],
    [{ ...postgres, connectionStringEnv: 'postgres://u:hush@127.0.0.1:1/d' }, 'name of an environment variable'],
    [{ ...postgres, connectionStringEnv: 'TEST_UNSET' }, 'TEST_UNSET, which is not set'],
    [postgres, 'connectionString must be a URL'],
    [{ ...s3, secretAccessKey: 'hush' }, 'give its name in secretAccessKeyEnv'],
    [{ ...s3, secretAccessKeyEnv: 'TEST_KEY', password: 'hush' }, 'store.password is not a field'],
    [{ ...s3, endpoint: 'http://u:hush@127.0.0.1:1' }, 'store.endpoint must be'],
    ['{"version": 1, "password": hush}', 'not valid JSON'],
  ])('%# is not shown when the spec is refused', async (spec, expected) => {
    vi.stubEnv('TEST_URL', 'host=127.0.0.1 port=1 password=hush')
    vi.stubEnv('TEST_KEY', 'hush')
    const { message } = await refusal(spec)
    expect(message).toContain(expected)
    expect(message).not.toContain('hush')
  })
})
