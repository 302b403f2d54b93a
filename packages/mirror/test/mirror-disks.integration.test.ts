import { cpSync, mkdirSync, readFileSync, readdirSync, rmSync, statSync, truncateSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { ChecksumDatastore, MirrorDatastore, scrub } from 'cairnstore'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { LevelDatastore } from 'cairnstore/level'
import { expect, test } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes, contents, text } from '../../../test/support/values.js'
import { isRecord, puts } from './mirror-parts.js'

const KINDS = { level: LevelDatastore, flatfs: FlatfsDatastore }
const sideAt = (kind, path) => new ChecksumDatastore(new KINDS[kind](path))
const group = (name, version) =>
  Object.fromEntries(Array.from({ length: 12 }, (_, n) => [`/${name}${n}X`, `${version} of ${name}${n}`]))

/** Each open starts a new LevelDB table, so later ones hold overwrites and deletes of what earlier ones hold. */
async function filled(kinds) {
  const root = tempFolder()
  const paths = kinds.map((_, index) => join(root, String(index)))
  const create = () => new MirrorDatastore(kinds.map((kind, index) => sideAt(kind, paths[index])))
  const { '/A3X': _deleted, ...kept } = group('A', 'second')
  for (const batch of [
    puts({ ...group('A', 'first'), ...group('B', 'first') }),
    [...puts(kept), { type: 'delete', key: '/A3X' }],
    puts(group('C', 'first')),
  ]) {
    await using mirror = create()
    await mirror.batch(batch)
  }
  const data = { ...kept, ...group('B', 'first'), ...group('C', 'first') }

  const verify = async (options?) => {
    {
      await using mirror = create()
      await mirror.open({ createIfMissing: false })
      if (!options) expect(await contents(mirror)).toEqual(data)
      await scrub(mirror, options)
      expect(mirror.status()).toMatchObject({ degraded: false })
      expect((await scrub(mirror)).findings).toEqual([])
    }
    for (const [index, kind] of kinds.entries()) {
      await using alone = sideAt(kind, paths[index])
      expect(await contents(alone, { filter: ({ key }) => !isRecord(key) })).toEqual(data)
    }
  }
  return { paths, create, verify }
}

const filesIn = (folder, pattern) =>
  readdirSync(folder, { recursive: true })
    .filter((name) => pattern.test(name))
    .sort()
    .map((name) => join(folder, name))

function flipAt(file, at = Math.floor(statSync(file).size / 3)) {
  const content = readFileSync(file)
  content[at] ^= 0x80
  writeFileSync(file, content)
}

const cut = (file) => truncateSync(file, statSync(file).size >> 1)
const FAULTS = {
  level: {
    'a flipped table': (path) => flipAt(filesIn(path, /\.ldb$/)[1]),
    'a missing table': (path) => rmSync(filesIn(path, /\.ldb$/)[1]),
    'a flipped log': (path) => flipAt(filesIn(path, /\.log$/)[0]),
    'a cut log': (path) => cut(filesIn(path, /\.log$/)[0]),
    'a missing CURRENT': (path) => rmSync(join(path, 'CURRENT')),
    'a missing folder': (path) => rmSync(path, { recursive: true }),
  },
  flatfs: {
    'a flipped block': (path) => flipAt(filesIn(path, /A1X/)[0]),
    'a folder for a block': (path) => filesIn(path, /A1X/).forEach((file) => (rmSync(file), mkdirSync(file))),
    'a flipped SHARDING': (path) => flipAt(join(path, 'SHARDING')),
    'a missing SHARDING': (path) => rmSync(join(path, 'SHARDING')),
    'a missing folder': (path) => rmSync(path, { recursive: true }),
  },
}

test.each(Object.entries(FAULTS).flatMap(([kind, faults]) => Object.keys(faults).map((name) => [name, kind])))(
  '%s on a %s side is never read, and scrub leaves a side that stands alone',
  async (name, kind) => {
    const { paths, verify } = await filled([kind, kind === 'level' ? 'flatfs' : 'level'])
    FAULTS[kind][name](paths[0])
    await verify()
  },
)

/** A table of many blocks on each LevelDB, so that damage touches only some keys. */
async function large(kinds) {
  const root = tempFolder()
  const paths = kinds.map((_, index) => join(root, String(index)))
  const create = () => new MirrorDatastore(kinds.map((kind, index) => sideAt(kind, paths[index])))
  let seed = 1
  const letter = () => ((seed = (seed * 48271) % 0x7fffffff) % 36).toString(36)
  const noise = () => Array.from({ length: 2000 }, letter).join('')
  const data = Object.fromEntries(Array.from({ length: 50 }, (_, n) => [`/k/${1000 + n}`, noise()]))
  for (const batch of [puts(data), []]) {
    await using mirror = create()
    await mirror.batch(batch)
  }
  const damage = (index, at) => flipAt(filesIn(paths[index], /\.ldb$/)[0], at)
  return { paths, create, data, damage }
}

test.each([
  ['level', ({ damage }) => damage(1, 80_000)],
  ['flatfs', ({ paths }) => flipAt(filesIn(paths[1], /1040/)[0])],
])('a LevelDB and a %s side that are damaged at different keys heal each other', async (kind, damageOther) => {
  const parts = await large(['level', kind])
  const { data } = parts
  parts.damage(0, 20_000)
  damageOther(parts)
  await using mirror = parts.create()
  expect((await mirror.getMany(Object.keys(data))).map(text)).toEqual(Object.values(data))
  expect(await contents(mirror)).toEqual(data)
  await scrub(mirror)
  expect(mirror.status().degraded).toBe(false)
  for (const side of mirror.children) expect(await contents(side, { prefix: '/k' })).toEqual(data)
})

test('two LevelDBs that are damaged in the same range are salvaged only when asked', async () => {
  const { paths, create, damage } = await large(['level', 'level'])
  for (const index of [0, 1]) damage(index, 20_000)
  await using mirror = create()
  await expect(scrub(mirror)).rejects.toMatchObject({ code: 'ERR_MAINTENANCE' })
  expect(paths.flatMap((path) => filesIn(path, /damaged/))).toEqual([])
  await expect(mirror.get('/k/1009')).rejects.toMatchObject({ code: 'ERR_CORRUPT' })
  const { findings } = await scrub(mirror, { salvage: true })
  expect(findings).toContainEqual(expect.objectContaining({ range: expect.anything(), repaired: true }))
  expect([mirror.status().degraded, await mirror.has('/k/1040')]).toEqual([false, true])
})

test('a stale side does not overwrite a newer one whose damage hid that it is newer', async () => {
  const { paths, create } = await filled(['level', 'level'])
  cpSync(paths[1], `${paths[1]}.old`, { recursive: true })
  for (const key of ['/new', '/newer']) {
    await using mirror = create()
    await mirror.put(key, bytes('1'))
  }
  rmSync(paths[1], { recursive: true })
  cpSync(`${paths[1]}.old`, paths[1], { recursive: true })
  flipAt(filesIn(paths[0], /\.ldb$/).at(-1))
  await using mirror = create()
  await expect(scrub(mirror)).rejects.toThrow(/advanced separately/)
  expect(await mirror.children[0].has('/newer')).toBe(true)
})

test('a side whose folder vanishes while it is open is made anew', async () => {
  const { paths, create, verify } = await filled(['flatfs', 'level'])
  {
    await using mirror = create()
    await mirror.open()
    rmSync(paths[0], { recursive: true })
    expect(await mirror.has('/B1X')).toBe(true)
    await scrub(mirror)
  }
  await verify()
})

test('a copy of one side serves as the other', async () => {
  const { paths, create } = await filled(['level', 'level'])
  rmSync(paths[1], { recursive: true })
  cpSync(paths[0], paths[1], { recursive: true })
  await using mirror = create()
  await mirror.open()
  expect(mirror.status().degraded).toBe(false)
})

test('of two instances that open together, one gets every side', async () => {
  const { create, paths } = await filled(['flatfs', 'flatfs'])
  await using one = create()
  await using other = new MirrorDatastore(paths.toReversed().map((path) => sideAt('flatfs', path)))
  const results = await Promise.allSettled([one.open(), other.open()])
  expect(results.map(({ reason }) => reason?.code).sort()).toEqual(['ERR_LOCKED', undefined])
  expect([one, other].some((mirror) => !mirror.status().degraded)).toBe(true)
})
