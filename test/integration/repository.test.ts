import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync, rmSync, writeFileSync } from 'node:fs'
import { createInterface } from 'node:readline'
import { fileURLToPath } from 'node:url'
import { BackupRepository } from 'cairnstore/repository'
import { S3Datastore } from 'cairnstore/s3'
import { expect, onTestFinished, test } from 'vitest'
import { DAY, catchUp, clockAt, journaled, restored } from '../../packages/backup/test/repository/support.js'
import { contentsOf, ok } from '../../packages/cli/test/command.js'
import { folderWithSpec, level, wrap } from '../../packages/config/test/specs.js'
import { tempFolder } from '../support/folders.js'
import { freshName, useS3 } from '../support/servers.js'
import { bytes } from '../support/values.js'

const s3 = useS3()

test('a machine that is lost under 1,000 writes a second comes back from S3, with its spec and its identity alone', async () => {
  const { endpoint, region, credentials } = s3.clientConfig
  const env = { BACKUP_KEY_ID: credentials.accessKeyId, BACKUP_SECRET: credentials.secretAccessKey }
  const { identity, recipient } = JSON.parse(await ok('keygen', '--age', '--json'))
  const identityFile = `${tempFolder()}/key.txt`
  writeFileSync(identityFile, identity)
  const bucket = {
    type: 's3',
    bucket: s3.bucket,
    prefix: freshName(),
    endpoint,
    region,
    accessKeyIdEnv: 'BACKUP_KEY_ID',
    secretAccessKeyEnv: 'BACKUP_SECRET',
  }
  const lost = folderWithSpec(
    JSON.stringify({
      version: 1,
      store: wrap('journal', wrap('checksum', level())),
      backups: { store: bucket, recipients: [recipient] },
    }),
  )
  await ok('init', lost, { env })

  const program = fileURLToPath(new URL('../backup/busy-app.js', import.meta.url))
  const app = spawn(process.execPath, [program, lost], {
    env: { ...process.env, ...env },
    stdio: ['ignore', 'pipe', 'inherit'],
  })
  onTestFinished(() => void app.kill('SIGKILL'))
  const closed = once(app, 'close')
  const shipped = []
  for await (const line of createInterface(app.stdout)) {
    if (shipped.push(Number(/\d+/.exec(line)[0])) === 4) break
  }
  app.kill('SIGKILL')
  await closed
  const fresh = folderWithSpec(readFileSync(`${lost}/cairnstore.json`))
  rmSync(lost, { recursive: true })

  await ok('restore', fresh, '--at', 'latest', '--identity', identityFile, { env })
  const values = Object.values(await contentsOf(fresh))
  expect([shipped[3] > shipped[0], values.length >= shipped[3]]).toEqual([true, true])
  expect(values).toEqual(values.map((_, number) => `event ${number}`))
  await ok('backup', fresh, '--take-over', { env })
  expect(await ok('verify', fresh, '--identity', identityFile, { env })).toContain('is whole: 2 backups')
})

test('on S3, keep ages backups and their changes out, and a second follower is refused', async () => {
  const pass = clockAt(new Date().toISOString())
  const options = { clientConfig: s3.clientConfig, bucket: s3.bucket, prefix: freshName() }
  await using repository = new BackupRepository(new S3Datastore(options), { keep: { last: 2 }, every: '1m' })
  const store = journaled()
  for (const value of ['1', '2', '3', '4']) {
    pass(DAY / 1440)
    await store.put('/a', bytes(value))
    expect(await catchUp(repository, store, { backsUp: true })).toEqual([])
  }
  const { backups, spans } = await repository.list()
  expect([backups.length, await restored(repository, spans[0].from), await restored(repository, 'latest')]).toEqual([
    2,
    { '/a': '3' },
    { '/a': '4' },
  ])
  await using plain = new S3Datastore(options)
  expect([
    ...(await plain.queryKeys({ prefix: '/backups' }).toArray()),
    ...(await plain.queryKeys({ prefix: '/changes' }).toArray()),
  ]).toHaveLength(3)

  await using other = new BackupRepository(new S3Datastore(options))
  const stop = new AbortController()
  let refusal
  await repository.follow(store, {
    signal: stop.signal,
    onShipped: () =>
      (refusal ??= catchUp(other, store)
        .catch((error) => error)
        .finally(() => stop.abort())),
  })
  expect(await refusal).toMatchObject({ code: 'ERR_LOCKED' })
})
