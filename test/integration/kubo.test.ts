import { execFileSync, spawn, spawnSync } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { readFileSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { openStore } from 'cairnstore/config'
import { LevelDatastore } from 'cairnstore/level'
import { base32upper } from 'multiformats/bases/base32'
import { CID } from 'multiformats/cid'
import { code as RAW } from 'multiformats/codecs/raw'
import { sha256 } from 'multiformats/hashes/sha2'
import { describe, expect, onTestFinished, test } from 'vitest'
import { cairnstore, contentsOf, flipByte, ok, storeWith } from '../../packages/cli/test/command.js'
import { level, mount, wrap } from '../../packages/config/test/specs.js'
import { fingerprint, tempFolder } from '../support/folders.js'

const nameOf = (cid) => base32upper.baseEncode(CID.parse(cid).multihash.bytes)
const keyOf = (cid) => `/blocks/${nameOf(cid)}`
const lines = (output) => output.toString().trim().split('\n')
const countIn = (ipfs) => Number(ipfs(['diag', 'datastore', 'count', '/x']))

/** A new repo, and a way to run Kubo on it: always offline, and never as a daemon. */
function initRepo(profile) {
  const repo = join(tempFolder(), 'repo')
  const env = { ...process.env, IPFS_PATH: repo, IPFS_TELEMETRY: 'off' }
  const ipfs = (args, input?) =>
    execFileSync('ipfs', ['--offline', ...args], { env, input, stdio: 'pipe', maxBuffer: 2 ** 26 })
  ipfs(['init', ...(profile === 'default' ? [] : ['--profile', profile])])
  return { repo, env, ipfs }
}

function repoWithFile(profile) {
  const kubo = initRepo(profile)
  const content = randomBytes(1_500_000)
  const [cid] = lines(kubo.ipfs(['add', '--quieter'], content))
  kubo.ipfs(['files', 'cp', `/ipfs/${cid}`, '/kept'])
  return { ...kubo, content, cid }
}

describe.each(['default', 'flatfs-measure'])('a Kubo repo of the %s profile', (profile) => {
  test('lists the same blocks, and after all three jobs Kubo reads its files, its pins and our block', async () => {
    const { repo, ipfs, content, cid } = repoWithFile(profile)
    const pins = lines(ipfs(['pin', 'ls'])).sort()
    const blocks = lines(ipfs(['refs', 'local'])).map(keyOf)
    expect(blocks.length).toBeGreaterThan(6)
    expect(lines(await ok('ls', repo, '--prefix', '/blocks'))).toEqual(blocks.sort())

    const block = randomBytes(1000)
    const ours = CID.createV1(RAW, await sha256.digest(block)).toString()
    await ok('put', repo, keyOf(ours), { input: block })
    for (const job of ['check', 'scrub', 'gc']) {
      const { ran, findings } = JSON.parse(await ok(job, repo, '--json'))
      expect(findings).toEqual([])
      const types = ['flatfs', 'level', ...(job === 'scrub' ? ['content-addressed'] : [])]
      expect(ran.map(({ type }) => type)).toEqual(expect.arrayContaining(types))
    }

    expect(ipfs(['cat', cid]).equals(content)).toBe(true)
    expect(ipfs(['files', 'read', '/kept']).equals(content)).toBe(true)
    expect(lines(ipfs(['pin', 'ls'])).sort()).toEqual(pins)
    expect(ipfs(['block', 'get', ours]).equals(block)).toBe(true)
    expect(ipfs(['repo', 'verify']).toString()).toMatch(/validated/)
  })

  test('keeps Kubo out while we hold it', async () => {
    const { repo, ipfs } = initRepo(profile)
    const store = await openStore(repo)
    expect(() => ipfs(['pin', 'ls'])).toThrow(/someone else has the lock/)
    await store.close()
    ipfs(['pin', 'ls'])
  })

  test('keeps us out while Kubo holds it', async () => {
    const { repo, env } = initRepo(profile)
    const kubo = spawn('ipfs', ['--offline', 'add', '--quieter'], { env })
    onTestFinished(() => void kubo.kill())
    // More than a pipe holds, so Kubo has the repo open and is reading by the time that the write is done.
    await new Promise((resolve) => kubo.stdin.write(randomBytes(4_000_000), resolve))

    for (const folder of [repo, join(repo, 'datastore'), join(repo, 'blocks')]) {
      await expect(openStore(folder)).rejects.toMatchObject({ code: 'ERR_LOCKED' })
    }
    await expect(new LevelDatastore(join(repo, 'datastore')).open()).rejects.toMatchObject({ code: 'ERR_LOCKED' })
    expect(await cairnstore('gc', repo)).toMatchObject({ status: 4, stderr: expect.stringContaining('Stop Kubo') })
    kubo.stdin.end()
    expect(await once(kubo, 'exit')).toEqual([0, null])
    await ok('scrub', repo)
  })

  test('has a flipped byte reported by its key, and repaired by a put of the right bytes', async () => {
    const { repo, ipfs, content, cid } = repoWithFile(profile)
    const [leaf] = lines(ipfs(['refs', cid]))
    const file = join(repo, 'blocks', nameOf(leaf).slice(-3, -1), `${nameOf(leaf)}.data`)
    const right = readFileSync(file)
    flipByte(file, 1000)

    const { status, stdout } = await cairnstore('scrub', repo, '--json')
    expect(status).toBe(1)
    expect(JSON.parse(stdout).findings).toMatchObject([{ key: keyOf(leaf), repaired: false }])
    expect(await cairnstore('get', repo, keyOf(leaf))).toMatchObject({ status: 1, stdout: '' })

    await ok('put', repo, keyOf(leaf), { input: right })
    await ok('scrub', repo)
    expect(ipfs(['cat', cid]).equals(content)).toBe(true)
  })
})

test('Kubo is kept out of an open store even when repo.lock is deleted', async () => {
  const { repo, ipfs } = initRepo('default')
  await using store = await openStore(repo)
  rmSync(join(repo, 'repo.lock'))
  expect(() => ipfs(['pin', 'ls'])).toThrow(/cairnstore has not closed/)
  await store.put('/x/1', randomBytes(10))
  await store.close()
  expect(countIn(ipfs)).toBe(1)
})

test('Kubo counts every one of 20,000 puts after our close, ten times over', async () => {
  const { repo, ipfs } = initRepo('default')
  for (let round = 1; round <= 10; round++) {
    await using store = await openStore(repo)
    for (let i = 0; i < 20_000; i++) await store.put(`/x/${round}/${i}`, randomBytes(1000))
    await store.close()
    expect(countIn(ipfs)).toBe(round * 20_000)
  }
}, 600_000)

test.each([
  ['openStore', "await (await import('cairnstore/config')).openStore(process.argv[1])"],
  ['LevelDatastore', "new (await import('cairnstore/level')).LevelDatastore(process.argv[1] + '/datastore')"],
])('after a crash in %s, Kubo refuses the repo until a check, and then counts every put', async (_, opening) => {
  const { repo, ipfs } = initRepo('default')
  const spec = readFileSync(join(repo, 'datastore_spec'))
  const script = `const store = ${opening}
    for (let i = 0; i < 5000; i++) await store.put('/x/' + i, crypto.getRandomValues(new Uint8Array(1000)))
    process.kill(process.pid, 'SIGKILL')`
  expect(spawnSync(process.execPath, ['--input-type=module', '-e', script, repo]).signal).toBe('SIGKILL')
  // None of these makes the logs safe for Kubo.
  await (await openStore(repo, { readOnly: true })).close()
  await (await openStore(join(repo, 'blocks'))).close()
  expect(() => countIn(ipfs)).toThrow(/cairnstore check/)

  await ok('check', repo)
  expect(readFileSync(join(repo, 'datastore_spec'))).toEqual(spec)
  expect(countIn(ipfs)).toBe(5000)
})

test('a Kubo repo is copied to another stack, and from there into a new repo that Kubo reads', async () => {
  const { repo, content, cid } = repoWithFile('default')
  const between = await storeWith({}, mount({ '/': wrap('checksum', level()) }))
  await ok('copy', repo, between)
  expect(await contentsOf(between)).toEqual(await contentsOf(repo))

  const fresh = initRepo('default')
  await ok('copy', between, fresh.repo)
  expect(fresh.ipfs(['files', 'read', '/kept']).equals(content)).toBe(true)
  expect(lines(fresh.ipfs(['pin', 'ls', '--type', 'recursive', '--quiet']))).toContain(cid)
})

test.each(['pebbleds', 'badgerds'])('a %s repo is refused by name, untouched', async (profile) => {
  const { repo } = initRepo(profile)
  const before = fingerprint(repo)
  await expect(openStore(repo)).rejects.toMatchObject({ code: 'ERR_UNSUPPORTED' })
  expect(await cairnstore('gc', repo)).toMatchObject({ status: 1, stderr: expect.stringContaining(`"${profile}"`) })
  expect((await cairnstore('init', repo)).status).toBe(2)
  expect(fingerprint(repo)).toEqual(before)
})
