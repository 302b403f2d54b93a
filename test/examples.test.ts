import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import { expect, test } from 'vitest'
import { MemoryDatastore } from 'cairnstore/level'
import { CountingDatastore } from '../examples/counting-datastore.js'
import { root } from './support/docs.js'

async function run(example, ...args) {
  const { stdout } = await promisify(execFile)(process.execPath, [`examples/dist/${example}.js`, ...args], {
    cwd: root,
  })
  return stdout
}

test('the demo shrinks the disk through three wrappers', async () => {
  const output = await run('shrink-disk', 'node_modules/eslint')
  const [, deleted, collected] = [...output.matchAll(/([\d.]+) MB on disk/g)].map((match) => Number(match[1]))
  expect(collected).toBeLessThan(deleted / 3)
  expect(output).toContain('gc ran on CountingDatastore > measure > mount[/] > level')
})

test('the counting wrapper counts', async () => {
  const store = new CountingDatastore(new MemoryDatastore())
  await Promise.all([store.get('/a'), store.get('/b'), store.has('/c')])
  expect(store.reads).toBe(2)
})

test("a capability of one's own is found and run", async () => {
  expect(await run('own-capability')).toBe(
    'measure > mount[/vault] > encrypting: 2 values now use secret 1\nWithout the old secret, the pin is 1234\n',
  )
})

test('the accounts app works', async () => {
  expect((await run('accounts')).split('\n')).toEqual([
    'Sign-ups that got the email: 1 of 3',
    'Users: 1; sessions: 1',
    'Logins counted: 2',
    'The first session is user@example.com, for 60 minutes; the brief one is nobody',
    'Logged out: 2',
    '',
  ])
})
