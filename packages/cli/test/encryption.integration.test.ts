import { expect, test } from 'vitest'
import { folderWithSpec, level, wrap } from '../../config/test/specs.js'
import { cairnstore, ok } from './command.js'

const encrypted = (fields = { keysEnv: 'SECRETS' }) => folderWithSpec(wrap('encrypted', level(), fields))
const using = (SECRETS) => ({ env: { SECRETS } })

test('secrets from keygen are rotated with gc', async () => {
  const old = (await ok('keygen')).trim()
  const { secret } = JSON.parse(await ok('keygen', '--json'))
  expect([old, secret].map((each) => Buffer.from(each, 'base64').length)).toEqual([32, 32])
  const folder = encrypted()
  await ok('init', folder, using(old))
  await ok('put', folder, '/a', 'hello', using(old))

  const early = await cairnstore('get', folder, '/a', using(secret))
  expect(early).toMatchObject({ status: 1, stdout: '', stderr: expect.stringMatching(/keys has only/) })
  expect(await ok('gc', folder, using(` ${secret}, ${old}\r\n`))).toMatch(
    /No value in this store needs the older secret/,
  )
  expect(await ok('get', folder, '/a', using(secret))).toBe('hello')
})

const SECRET = Buffer.alloc(32, 'shown nowhere').toString('base64')

test.each([
  ['unset', undefined, '', /keysEnv needs the environment variable SECRETS, which is not set/],
  ['only a comma', undefined, ',', /secret 1 is not 32 bytes in base64: it has 0 characters/],
  ['short', undefined, `${SECRET},${SECRET.slice(0, 30)}`, /secret 2 is not 32 bytes in base64: it has 30 characters/],
  ['quoted', undefined, `"${SECRET}"`, /without quotes/],
  ['in the spec', { keys: [SECRET] }, '', /keys is a secret\. Keep it in an environment variable/],
  ["in the place of the variable's name", { keysEnv: SECRET }, '', /must be the name of an environment variable/],
])('a secret that is %s is refused, and not shown', async (_, fields, variable, message) => {
  const { status, stderr } = await cairnstore('init', encrypted(fields), using(variable))
  expect({ status, stderr }).toEqual({ status: 2, stderr: expect.stringMatching(message) })
  expect(stderr).not.toContain(SECRET.slice(0, 8))
})
