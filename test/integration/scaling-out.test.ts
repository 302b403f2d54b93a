import { expect, test } from 'vitest'
import { cairnstore, folderWith } from '../../packages/cli/test/command.js'
import { runExamples } from '../support/docs.js'
import { freshName, usePostgres, useS3 } from '../support/servers.js'

const postgres = usePostgres()
const s3 = useS3()

const environment = () => ({
  DATABASE_URL: postgres.connectionString,
  S3_ENDPOINT: s3.clientConfig.endpoint,
  AWS_ACCESS_KEY_ID: s3.clientConfig.credentials.accessKeyId,
  AWS_SECRET_ACCESS_KEY: s3.clientConfig.credentials.secretAccessKey,
  AWS_SESSION_TOKEN: undefined,
})

function newSpec() {
  const { endpoint, region } = s3.clientConfig
  const mounts = [
    { mountpoint: '/blocks', type: 's3', bucket: s3.bucket, prefix: freshName(), region, endpoint },
    { mountpoint: '/', type: 'postgres', connectionStringEnv: 'DATABASE_URL', table: freshName() },
  ]
  const store = { type: 'retry', attempts: 2, child: { type: 'mount', mounts } }
  return folderWith({ 'cairnstore.json': JSON.stringify({ version: 1, store }) })
}

/** Runs the command, whose output must hold no secret. */
async function run(args, env = {}) {
  const { status, stdout, stderr } = await cairnstore(...args, { env: { ...environment(), ...env } })
  expect(stdout + stderr).not.toMatch(/loopback-?only|mistyped/i)
  return { status, output: stdout + stderr }
}

test('the examples of docs/scaling-out.md work', async () => {
  await runExamples('docs/scaling-out.md', { integration: true, env: environment() })
  expect(await postgres.sql("SELECT encode(key, 'escape') AS key FROM records ORDER BY 1")).toEqual([
    { key: '/.cairnstore/layout' },
    { key: '/users/1' },
  ])
})

test('only init creates the back ends, and no report shows a secret', async () => {
  const folder = newSpec()
  expect(await run(['ls', folder])).toMatchObject({ status: 2, output: expect.stringContaining('does not exist') })
  expect((await run(['init', folder])).status).toBe(0)
  for (const [verb, ...flags] of [['info'], ['info', '--json'], ['gc', '--full', '--json']]) {
    const { status, output } = await run([verb, folder, ...flags])
    expect({ status, output }).toEqual({ status: 0, output: expect.stringContaining('postgres') })
    expect(output).not.toContain('kept for new rows')
  }
})

test('a wrong secret is not shown', async () => {
  const folder = newSpec()
  const withPassword = (password) => ({ DATABASE_URL: postgres.connectionString.replace(postgres.password, password) })
  for (const [env, status, message] of [
    [withPassword('mistyped'), 1, 'password authentication failed'],
    [withPassword('mistyped/x'), 2, 'Percent-encode'],
    [{ AWS_SECRET_ACCESS_KEY: 'mistyped' }, 1, 'SignatureDoesNotMatch'],
  ]) {
    expect(await run(['init', folder], env)).toEqual({ status, output: expect.stringContaining(message) })
  }
})
