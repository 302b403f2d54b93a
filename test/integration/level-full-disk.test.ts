import { execFileSync } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { expect, test } from 'vitest'
import { tempFolder } from '../support/folders.js'

/** Runs a scenario on a file system of its own, which only it sees and which ends with it. Needs Linux's `unshare`. */
function onSmallDisk(size, program, ...args) {
  const script = `mount -t tmpfs -o size=${size} none "$3" && exec "$@"`
  const path = fileURLToPath(new URL(program, import.meta.url))
  const command = [
    '--map-root-user',
    '--mount',
    'sh',
    '-c',
    script,
    'sh',
    process.execPath,
    path,
    tempFolder(),
    ...args,
  ]
  return execFileSync('unshare', command, { encoding: 'utf8' }).trim()
}

test.each([
  ['writes resume without a restart each time the disk has room, and no acknowledged one is lost', 'episodes'],
  ['a value too large for the disk does not block smaller ones', 'oversize'],
  ['a store opens and reads without a free byte, and takes deletes and gc once there is room', 'restart'],
  ['what a failed compaction wrote is given back, so that deletes go on', 'leftovers'],
  ['clear gets through a store whose deletes take as much room as its entries', 'tombstones'],
  ['gc without room to compact fails, and loses nothing', 'compaction'],
])('%s', (_, scenario) => {
  expect(onSmallDisk('48m', 'level-full-disk.js', scenario)).toBe('passed')
})

test.each([
  { stack: 'level', bytes: 100, end: 'kill' },
  { stack: 'level', bytes: 10_000, end: 'close' },
  { stack: 'level', bytes: 1e6, end: 'kill' },
  { stack: 'mount', bytes: 0, keyBytes: 3000, end: 'close', minFreeBytes: 1e6, blockBytes: 100_000 },
  { stack: 'mount', bytes: 100, blockBytes: 20_000, end: 'kill' },
])(
  'a store that filled 24 MB gets out by itself, in a new process for each step: %j',
  (setting) => {
    expect(onSmallDisk('24m', 'level-full-disk-steps.js', JSON.stringify(setting))).toBe('passed')
  },
  120_000,
)

test('a store that was killed is read and scrubbed on a read-only mount, where a normal open fails', () => {
  expect(onSmallDisk('48m', 'level-full-disk.js', 'remounted')).toBe('passed')
})
