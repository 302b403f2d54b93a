import { key } from 'cairnstore'
import { cbor } from 'cairnstore/cbor'
import { openStore } from 'cairnstore/config'
import { expect, test } from 'vitest'
import { level, wrap } from '../../config/test/specs.js'
import { cairnstore, contentsOf, ok, storeWith } from './command.js'

async function storeOfBytes(entries, spec?) {
  const folder = await storeWith({}, spec)
  await using store = await openStore(folder)
  for (const [name, value] of Object.entries(entries)) await store.put(name, value)
  return folder
}

test('ls shows each kind of value on one harmless line', async () => {
  const folder = await storeOfBytes({
    '/bytes': Uint8Array.of(0xff, 0),
    '/cbor': cbor.encode({ coins: 5n, at: new Date(0), says: '\u001b[2J\u202e' }),
    '/json': Buffer.from('{"a":"é"}'),
    '/large': new Uint8Array(100_000),
    '/lines': Buffer.from('one\ntwo'),
    '/string': cbor.encode('Ada'),
  })
  expect((await ok('ls', folder, '--values')).split('\n')).toEqual([
    '/bytes\thex:ff00',
    "/cbor\tcbor:{ at: 1970-01-01T00:00:00.000Z, coins: 5n, says: '\\x1B[2J\\u202e' }",
    '/json\t{"a":"é"}',
    '/large\t(100 kB)',
    '/lines\t"one\\ntwo"',
    '/string\tcAda',
    '',
  ])
  expect(await ok('ls', folder, '--cbor', '--reverse', '--limit', '1')).toBe("/string\tcbor:'Ada'\n")
  const { entries, cursor } = JSON.parse(await ok('ls', folder, '-v', '--json', '--limit', '1'))
  expect([entries, typeof cursor]).toEqual([[{ key: '/bytes', value: '/wA=', shown: 'hex:ff00' }], 'string'])
  expect(JSON.parse(await ok('ls', folder, '-v', '--json')).entries).toHaveLength(6)
  expect(await ok('ls', folder, '-v', '--json', '--prefix', '/none')).toBe('{"entries":[]}\n')
})

test('lookup shows the records that it finds', async () => {
  const indexes = { byName: { prefix: '/users', codec: 'cbor', fields: ['name'] } }
  const folder = await storeOfBytes(
    { '/users/a': cbor.encode({ name: 'Ada' }) },
    wrap('indexing', level(), { indexes }),
  )
  expect(await ok('lookup', folder, 'byName', 'Ada', '--values')).toBe("/users/a\tcbor:{ name: 'Ada' }\n")
})

const ISSUES = {
  [key('issues', 'globex-2', 7)]: 'seven',
  [key('issues', "o'neil 1", '8')]: 'eight',
  '/v2/a-1': 'by hand',
}

test('a key or a prefix can be given by its parts', async () => {
  const folder = await storeWith(ISSUES)
  const globex = ['/issues', '--part', 'globex-2']
  expect(await ok('ls', folder, '--prefix', ...globex)).toBe('/issues/globex:-2$/#a7\n')
  expect(await ok('ls', folder, '--part', 'issues', '--part', 'globex-2')).toBe('/issues/globex:-2$/#a7\n')
  expect(await ok('get', folder, ...globex, '--part', '7')).toBe('seven')
  await ok('put', folder, '/', 'new', '--part', '"9"')
  expect((await cairnstore('clear', folder, '--prefix', '', '--part', 'issues')).status).toBe(2)
  expect(await ok('clear', folder, '--prefix', ...globex)).toBe('Deleted 1 key.\n')
  expect(Object.keys(await contentsOf(folder))).toEqual([key('9'), key('issues', "o'neil 1", '8'), '/v2/a-1'])
})

test.each([
  [['ls', '--prefix', '/issues/globex-2'], 0, '--prefix /issues --part globex-2\n'],
  [['du', '--prefix', '/issues/globex-2/'], 0, '--prefix /issues --part globex-2\n'],
  [['clear', '--prefix', '/issues/globex-2'], 0, '--prefix /issues --part globex-2\n'],
  [['get', '/issues/globex-2/7'], 3, 'parts: /issues --part globex-2 --part 7\n'],
  [['get', "/issues/o'neil 1/8"], 3, `parts: /issues --part 'o'\\''neil 1' --part '"8"'\n`],
])('%j finds nothing, and points to --part', async ([verb, ...rest], status, advice) => {
  const folder = await storeWith(ISSUES)
  expect(await cairnstore(verb, folder, ...rest)).toMatchObject({ status, stderr: expect.stringContaining(advice) })
  expect(await contentsOf(folder)).toEqual(ISSUES)
})

test('a prefix that is not there in any spelling gets no advice', async () => {
  const folder = await storeWith(ISSUES)
  for (const prefix of ['/issues/globex-3', '/v2/a-1']) {
    expect(await cairnstore('ls', folder, '--prefix', prefix)).toMatchObject({ status: 0, stdout: '', stderr: '' })
  }
})

test('an absent key and a store in use have exit statuses of their own', async () => {
  const folder = await storeWith(ISSUES)
  expect((await cairnstore('get', folder, '/none')).status).toBe(3)
  await using _ = await openStore(folder)
  for (const verb of ['ls', 'check', 'scrub', 'gc', 'info'])
    expect((await cairnstore(verb, folder)).status, verb).toBe(4)
})
