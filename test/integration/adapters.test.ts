import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { root } from '../support/docs.js'
import { run } from '../support/installing.js'

test("the Keyv and Automerge examples pass their makers' suites", async () => {
  const examples = join(root, 'examples/adapters')
  expect(
    existsSync(join(examples, 'node_modules/keyv')),
    'run npm ci --ignore-scripts --prefix examples/adapters',
  ).toBe(true)
  const [, passed] = /Tests +(\d+) passed \(\1\)/.exec(await run(examples, 'npm', 'test')) ?? []
  expect(Number(passed)).toBeGreaterThan(45)
})
