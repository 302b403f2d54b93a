import { execFileSync } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { expect, test } from 'vitest'
import { tempFolder } from '../support/folders.js'

const program = fileURLToPath(new URL('level-full-disk.js', import.meta.url))

/** Runs a scenario on a file system of its own, which only it sees and which ends with it. Needs Linux's `unshare`. */
function onSmallDisk(scenario) {
  const script = 'mount -t tmpfs -o size=48m none "$1" && exec "$2" "$3" "$1" "$4"'
  const command = [
    '--map-root-user',
    '--mount',
    'sh',
    '-c',
    script,
    'sh',
    tempFolder(),
    process.execPath,
    program,
    scenario,
  ]
  return execFileSync('unshare', command, { encoding: 'utf8' }).trim()
}

test.each([
  ['writes resume without a restart each time the disk has room, and no acknowledged one is lost', 'episodes'],
  ['a value too large for the disk does not block smaller ones', 'oversize'],
  ['open on a full disk says what to do, and then delete and gc give the space back', 'restart'],
  ['gc without room to compact fails, and loses nothing', 'compaction'],
])('%s', (_, scenario) => {
  expect(onSmallDisk(scenario)).toBe('passed')
})
