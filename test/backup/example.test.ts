import { execFileSync } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { expect, test } from 'vitest'

test('the backup example restores the moment of its call', () => {
  const example = fileURLToPath(new URL('../../examples/dist/backup.js', import.meta.url))
  expect(execFileSync(process.execPath, [example], { encoding: 'utf8' }).trim().split('\n')).toEqual([
    'Saved 3 entries.',
    'Verified 3 entries.',
    '/photos/1: a cairn, /users/1: Ada',
    '/users/2: Grace',
  ])
})
