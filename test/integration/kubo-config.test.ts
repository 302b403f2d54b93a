import { spawnSync } from 'node:child_process'
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { scrub } from 'cairnstore'
import { openStore } from 'cairnstore/config'
import { describe, expect, test } from 'vitest'
import { fingerprint, tempFolder } from '../support/folders.js'

const storeOf = (mount) => mount.child ?? mount

/** A new repo with one block, whose `Datastore.Spec` is then changed. Kubo runs offline, and never as a daemon. */
function repoWith(profile, change) {
  const repo = join(tempFolder(), 'repo')
  const env = { ...process.env, IPFS_PATH: repo, IPFS_TELEMETRY: 'off' }
  const ipfs = (args, input?) => spawnSync('ipfs', ['--offline', ...args], { env, input, encoding: 'utf8' })
  expect(ipfs(['init', '--profile', profile]).status).toBe(0)
  expect(ipfs(['block', 'put'], 'a block').status).toBe(0)
  const config = JSON.parse(readFileSync(join(repo, 'config'), 'utf8'))
  change(config.Datastore.Spec.mounts, config.Datastore)
  writeFileSync(join(repo, 'config'), JSON.stringify(config, null, 2))
  return { repo, ipfs }
}

async function expectRefusedByBoth({ repo, ipfs }) {
  expect(ipfs(['refs', 'local']).stderr).toContain('does not match what is on disk')
  const before = fingerprint(repo)
  await expect(openStore(repo)).rejects.toMatchObject({
    code: 'ERR_INVALID_ARGUMENT',
    message: expect.stringMatching(/config.*datastore_spec|datastore_spec.*config/),
  })
  expect(fingerprint(repo)).toEqual(before)
}

describe.each(['default-datastore', 'flatfs-measure'])('a repo of the %s profile', (profile) => {
  test.each([
    ['another mount point', ([blocks]) => (blocks.mountpoint = '/block')],
    ['no mount for blocks', (mounts) => mounts.shift()],
    ['one more mount', (mounts) => mounts.push({ mountpoint: '/x', type: 'levelds', path: 'x' })],
    ['another path', ([blocks]) => (storeOf(blocks).path = './blocks')],
    ['another sharding', ([blocks]) => (storeOf(blocks).shardFunc = '/repo/flatfs/shard/v1/prefix/2')],
    ['no mount at all', ([, root], datastore) => (datastore.Spec = root)],
  ])('whose config has %s is refused untouched, as Kubo refuses it', async (_name, change) => {
    await expectRefusedByBoth(repoWith(profile, change))
  })

  test.each([
    ['no change', () => {}],
    ['its mounts in another order', (mounts) => mounts.reverse()],
    ['other settings', ([blocks, root]) => ((storeOf(blocks).sync = true), (storeOf(root).compression = 'snappy'))],
    ['a log', (_, datastore) => (datastore.Spec = { type: 'log', name: 'all', child: datastore.Spec })],
    ['a mount point spelled otherwise', ([blocks]) => (blocks.mountpoint = '//x/../blocks/')],
  ])('whose config has %s opens in both, and its blocks are verified', async (_name, change) => {
    const { repo, ipfs } = repoWith(profile, change)
    const listed = ipfs(['refs', 'local'])
    expect(listed.status).toBe(0)
    await using store = await openStore(repo)
    let verified = 0
    await scrub(store, { onProgress: ({ path, done }) => path.endsWith('content-addressed') && (verified = done) })
    expect(verified).toBe(listed.stdout.trim().split('\n').length)
  })
})

test.each(['pebbleds', 'badgerds'])('a %s repo that was given the config of LevelDB is refused', async (profile) => {
  const kubo = repoWith(profile, (_, datastore) => (datastore.Spec = { type: 'levelds', path: 'datastore' }))
  await expectRefusedByBoth(kubo)
})
