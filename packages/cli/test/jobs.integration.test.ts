import { randomBytes } from 'node:crypto'
import { readdirSync, rmSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { gc } from 'cairnstore'
import { openStore } from 'cairnstore/config'
import { expect, test } from 'vitest'
import { fingerprint } from '../../../test/support/folders.js'
import { flatfs, level, memory, mount, wrap } from '../../config/test/specs.js'
import { cairnstore, contentsOf, flipByte, ok, start, storeWith } from './command.js'

const rows = (count, size) =>
  Object.fromEntries(Array.from({ length: count }, (_, n) => [`/users/${1000 + n}`, randomBytes(size).toString('hex')]))

async function storeWithDamagedTable() {
  const repo = await storeWith(rows(200, 500), mount({ '/users': level() }))
  const store = await openStore(repo)
  await gc(store)
  await store.close()
  const table = readdirSync(join(repo, 'data')).find((name) => name.endsWith('.ldb'))
  flipByte(join(repo, 'data', table), 100_000)
  return { repo, table }
}

test('info shows the stack as a tree, with capabilities and disk use', async () => {
  const spec = wrap('measure', mount({ '/blocks': flatfs(), '/tmp': memory, '/': level() }))
  const cwd = await storeWith({ '/blocks/A': 'x'.repeat(50_000) }, spec)
  expect((await ok('info', '.', { cwd })).replace(/ +[\d.]+ k?B/g, ' SIZE').split('\n')).toEqual([
    'measure SIZE',
    '└─ mount SIZE',
    '   ├─ [/blocks] flatfs blocks SIZE  check scrub gc',
    '   ├─ [/tmp] memory',
    '   └─ [/] level data SIZE  check scrub gc',
    '',
    'Layout of flatfs blocks: no wrapper; mounted beside "/"',
    'Layout of level data: no wrapper; mounted beside "/blocks"',
    'Held by: no other process',
    '',
  ])
  const top = JSON.parse(await ok('info', cwd, '--json'))
  const [blocks, , data] = top.children[0].children
  expect(blocks).toMatchObject({ type: 'flatfs', label: '/blocks', durable: true, location: join(cwd, 'blocks') })
  expect(blocks.diskUsage).toBeGreaterThanOrEqual(50_000)
  expect(top.diskUsage).toBe(blocks.diskUsage + data.diskUsage)
})

test('gc shrinks the folder, and its dry run does not', async () => {
  const repo = await storeWith(rows(200, 5000))
  const data = join(repo, 'data')
  const size = () => readdirSync(data).reduce((sum, name) => sum + statSync(join(data, name)).size, 0)
  await ok('clear', repo, '--prefix', '/')
  await ok('gc', repo, '--dry-run')
  expect(size()).toBeGreaterThan(1_000_000)
  const report = JSON.parse(await ok('gc', repo, '--json'))
  expect(report.ran.map(({ path }) => path)).toEqual(['mount[/] > checksum > level'])
  expect(report.freedBytes).toBeGreaterThan(1_000_000)
  expect(size()).toBeLessThan(100_000)
  expect(await ok('check', repo)).toMatch(/^mount\[\/\] > checksum > level: .*\ncheck found no damage\.\n$/s)
})

test('a job that no store has is a failure', async () => {
  expect(await cairnstore('gc', await storeWith({}, memory))).toMatchObject({ status: 1, stdout: '' })
})

test('a flipped byte in a table makes scrub exit 1, naming the file and the keys, until it is salvaged', async () => {
  const { repo, table } = await storeWithDamagedTable()
  const { status, stderr } = await cairnstore('scrub', repo)
  expect(status).toBe(1)
  expect(stderr).toMatch(new RegExp(`file: .*${table}\n  keys: from .*"/users/1\\d+" to .*"/users/1\\d+"`))
  expect(stderr).toContain('--salvage')
  expect(stderr.match(/^cairnstore: .*/gm)).toEqual(['cairnstore: scrub left 1 finding unrepaired.'])

  const damaged = fingerprint(join(repo, 'data'))[table]
  const dry = await cairnstore('scrub', repo, '--salvage', '--dry-run', '--json')
  expect(dry.status).toBe(1)
  expect(JSON.parse(dry.stdout).findings).toMatchObject([{ repaired: false, file: expect.stringContaining(table) }])
  expect(fingerprint(join(repo, 'data'))[table]).toBe(damaged)

  const unread = start(['scrub', repo])
  unread.child.stdout.destroy()
  expect((await unread.ended).status).toBe(1)

  expect(await ok('scrub', repo, '--salvage')).toMatch(new RegExp(`Repaired .*${table}`, 's'))
  await ok('scrub', repo)
})

test('--salvage opens a store that will not open, and says what may be lost', async () => {
  const { repo, table } = await storeWithDamagedTable()
  rmSync(join(repo, 'data', table))
  const before = fingerprint(repo)
  expect(await cairnstore('ls', repo)).toMatchObject({ status: 1, stderr: expect.stringContaining(table) })
  expect((await cairnstore('scrub', repo, '--salvage', '--dry-run')).status).toBe(1)
  expect(fingerprint(repo)).toEqual(before)
  expect(await ok('scrub', repo, '--salvage')).toMatch(/Repaired .*keys: from "\/users\/1000"/s)
  expect(await contentsOf(repo)).toEqual({})
})

test.each([
  ['missing', (side) => rmSync(side, { recursive: true })],
  ['damaged', (side) => readdirSync(side).forEach((name) => /\.(log|ldb)$/.test(name) && rmSync(join(side, name)))],
])('a mirror with a %s side opens, info shows it, and scrub heals it', async (_, spoil) => {
  const entries = rows(20, 10)
  const repo = await storeWith(entries, {
    type: 'mirror',
    children: ['a', 'b'].map((path) => wrap('checksum', level(path))),
  })
  spoil(join(repo, 'a'))
  expect(await contentsOf(repo)).toEqual(entries)
  const { status, stdout } = await cairnstore('info', repo, '--json')
  expect(status).toBe(1)
  expect(JSON.parse(stdout).children.map(({ problem }) => problem)).toEqual([expect.any(String), undefined])

  const before = fingerprint(repo)
  expect((await cairnstore('scrub', repo, '--dry-run')).status).toBe(1)
  const ofSide = (files) => Object.entries(files).filter(([name]) => name.startsWith('a'))
  expect(ofSide(fingerprint(repo))).toEqual(ofSide(before))

  expect(await ok('scrub', repo)).toContain('Repaired in mirror')
  rmSync(join(repo, 'b'), { recursive: true })
  expect(await contentsOf(repo)).toEqual(entries)
})
