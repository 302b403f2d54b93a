import { fileURLToPath } from 'node:url'
import { expect, test } from 'vitest'
import { root } from '../support/docs.js'
import { tempFolder } from '../support/folders.js'
import { run } from '../support/installing.js'

const program = fileURLToPath(new URL('lmdb-failed-syncs.js', import.meta.url))

// It needs Linux, and root for a loop device.
test.each([
  ['header', 'sync'],
  ['header', 'reopen and put'],
  ['pages', 'put'],
])('once the disk has failed to write the %s, what a %s acknowledges outlasts a power cut', async (...scenario) => {
  expect(await run(root, 'unshare', '--mount', process.execPath, program, tempFolder(), ...scenario)).toBe('passed\n')
})
