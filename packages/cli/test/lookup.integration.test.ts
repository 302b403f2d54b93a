import { typed } from 'cairnstore'
import { cbor } from 'cairnstore/cbor'
import { openStore } from 'cairnstore/config'
import { expect, test } from 'vitest'
import { level, wrap } from '../../config/test/specs.js'
import { cairnstore, ok, storeWith } from './command.js'

const indexes = {
  byEmail: { prefix: '/users', codec: 'json', fields: ['email'], unique: true },
  byCity: { prefix: '/users', codec: 'json', fields: [{ path: 'city', ignoreCase: true }, 'age'], totals: ['age'] },
  byValue: { prefix: '/values', codec: 'cbor', fields: ['v'], totals: ['wei'] },
}
const user = (email, age) => JSON.stringify({ email, city: 'Oslo', age })
const repoWithUsers = () =>
  storeWith(
    { '/users/a': user('a@x', 41), '/users/b': user('b@x', 9), '/users/\u001b': user('c@x', 36) },
    wrap('indexing', level(), { indexes }),
  )

test('lookup lists keys harmlessly, within bounds and in pages', async () => {
  const repo = await repoWithUsers()
  expect(await ok('lookup', repo, 'byCity', 'Oslo', '--gte', '10', '--read-only')).toBe('"/users/\\u001b"\n/users/a\n')
  expect(await ok('lookup', repo, 'byEmail', 'nobody', '--json')).toBe('{"keys":[]}\n')
  const page = async (...more) => JSON.parse(await ok('lookup', repo, 'byCity', '-r', '--limit=2', '--json', ...more))
  const { keys, cursor } = await page()
  expect([keys, await page('--cursor', cursor)]).toEqual([['/users/a', '/users/\u001b'], { keys: ['/users/b'] }])
})

test('lookup spells a value of each type, and joins an app that shares the store', async () => {
  const repo = await repoWithUsers()
  await using app = await openStore(repo, { shared: true })
  const values = { 12: 12, '12n': 12n, '"12"': '12', '012': '012', true: true, '-1.5': -1.5 }
  Object.assign(values, { 'date:2026-01-31': new Date('2026-01-31'), 'hex:00ff': Uint8Array.of(0, 255) })
  for (const [spelling, v] of Object.entries(values)) await typed(app, cbor).put(`/values/${spelling}`, { v })
  for (const spelling of Object.keys(values)) {
    expect(await ok('lookup', repo, 'byValue', '--', spelling)).toBe(`/values/${spelling}\n`)
  }
})

test('total prints a count and exact sums, beside an app too, and info shows the settings', async () => {
  const repo = await repoWithUsers()
  expect(await ok('total', repo, 'byCity', 'OSLO')).toBe('Count: 3\nSum of "age": 86\n')
  expect(await ok('info', repo)).toContain('on "city" in any case, "age" of "/users", with totals of "age": complete')
  await using app = await openStore(repo, { shared: true })
  await typed(app, cbor).put('/values/1', { v: 1, wei: 10n ** 20n + 1n })
  expect(await ok('total', repo, 'byValue', '--json')).toBe('{"count":1,"sums":{"wei":"100000000000000000001"}}\n')
})

test.each([
  [['total', 'byEmail'], 2, 'The index "byEmail" keeps no totals'],
  [['lookup', 'byName'], 2, 'no index "byName". Its indexes are "byCity", "byEmail", "byValue".'],
  [['lookup', 'byEmail', 'a', 'b'], 2, 'has only the fields "email"'],
  [['lookup', 'byValue', 'date:2026-01-31T12:00'], 2, 'A date must be as in'],
  [['lookup', 'byValue', 'date:2026-02-30'], 2, 'A date must be as in'],
  [['lookup', 'byValue', 'hex:0'], 2, 'pairs of hexadecimal digits'],
  [['lookup', 'byValue', '9007199254740993'], 2, 'Write 9007199254740993n'],
  [['put', '/users/d', user('a@x', 1)], 1, 'the index "byEmail" is unique'],
  [['put', '/users/d', 'Dag'], 2, '"/users/d" does not fit the index'],
])('%j is refused', async ([verb, ...args], status, says) => {
  const result = await cairnstore(verb, await repoWithUsers(), ...args)
  expect(result).toMatchObject({ status, stdout: '', stderr: expect.stringContaining(says) })
})
