import { execFile } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { describe, expect, test } from 'vitest'
import { tempFolder } from '../support/folders.js'
import { STACKS } from './bad-disks/stacks.js'

const program = fileURLToPath(new URL('bad-disks/scenarios.js', import.meta.url))

/** Runs a scenario on a file system of 24 MB, which only it sees and which ends with it. Needs Linux's `unshare`. */
async function onSmallDisk(scenario, stack, limits = 'size=24000000') {
  const script = `mount -t tmpfs -o ${limits} none "$2" && exec "$0" "$@"`
  const args = [process.execPath, program, tempFolder(), tempFolder(), scenario, stack]
  const { stdout } = await promisify(execFile)('unshare', ['--map-root-user', '--mount', 'sh', '-c', script, ...args])
  return stdout.trim()
}

describe.each(Object.keys(STACKS))('%s', (stack) => {
  test.each([
    ['gets out of a disk that it has filled, with the command alone', 'filled'],
    ['is read and backed up when another program has taken the last byte', 'lastByte'],
    ['is listed, scrubbed and backed up after a kill, with no file changed, and on a read-only mount', 'killed'],
  ])('%s', async (_, scenario) => {
    expect(await onSmallDisk(scenario, stack)).toBe('passed')
  })
})

test('a mount gets out of a disk whose inodes its flatfs has used up', async () => {
  expect(await onSmallDisk('filled', 'mount', 'size=24000000,nr_inodes=500')).toBe('passed')
})
