import { execFileSync } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { expect, test } from 'vitest'
import { tempFolder } from '../support/folders.js'

const program = fileURLToPath(new URL('flatfs-disks.js', import.meta.url))

/** The scenario's file system is seen by it alone, and ends with it. Needs Linux, root and loop devices. */
function run(scenario, type) {
  const command = ['--mount', process.execPath, program, tempFolder(), type, scenario]
  return execFileSync('unshare', command, { encoding: 'utf8' }).trim()
}

test.for(['tmpfs', 'ext4'])('on %s, puts stop at the margin, and resume after a restart and a clear', (type) => {
  expect(run('margin', type)).toBe('passed')
})

test.for([
  ['byte', 'tmpfs'],
  ['byte', 'ext4'],
  ['inode', 'tmpfs'],
  ['inode', 'ext4'],
])('with the last %s of %s taken, it opens, reads, backs up and deletes', ([scenario, type]) => {
  expect(run(scenario, type)).toBe('passed')
})

test('on a read-only mount, a store that was killed is listed, scrubbed and backed up whole', () => {
  expect(run('readOnly', 'tmpfs')).toBe('passed')
})
