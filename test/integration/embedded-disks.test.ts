import { fileURLToPath } from 'node:url'
import { describe, expect, test } from 'vitest'
import { root } from '../support/docs.js'
import { tempFolder } from '../support/folders.js'
import { node22, run } from '../support/installing.js'

const program = fileURLToPath(new URL('embedded-disks.js', import.meta.url))
const MOUNT = 'mount -t tmpfs -o size=24m none "$3" && exec "$0" "$@"'

describe.each([
  ['sqlite', 'sqlite', process.execPath],
  ['sqlite on node:sqlite', 'sqlite', node22],
  ['lmdb', 'lmdb', process.execPath],
])('%s', (_, type, node) => {
  /** Runs a scenario on a file system of 24 MB, which only it sees and which ends with it. Needs Linux's `unshare`. */
  async function passes(...scenario) {
    const command = [node, '--no-warnings', program, tempFolder(), type, ...scenario.map(String)]
    expect(await run(root, 'unshare', '--map-root-user', '--mount', 'sh', '-c', MOUNT, ...command)).toBe('passed\n')
  }

  test.each([
    [100, 500, 'close'],
    [3000, 1, 'kill'],
    [1_000_000, 1, 'kill'],
  ])(
    'filled with values of %i bytes, %i at a time, it takes get, clear, gc and put after a %s',
    (...how) => passes('restart', ...how),
    180_000,
  )

  test('a running store takes puts again after deletes, with no gc', () => passes('running', 3000))

  test('puts that come all at once leave room to delete them', () => passes('together'))

  test('a write or a full gc that meets the end of the disk says what to do', () => passes('noRoom'))

  test("a full gc needs no writable folder but the store's", () => passes('noTemporaryFolder'))

  test.each(['close', 'kill'])('with the last byte taken after a %s, it reads, and writes once there is room', (how) =>
    passes('lastByte', how),
  )

  test.each([
    ['closed', ['close']],
    ['killed', ['kill']],
    [
      'killed, and copied without its shared memory',
      ['kill', `cairnstore.${type === 'lmdb' ? 'mdb-lock' : 'sqlite-shm'}`],
    ],
    ['killed, and copied without its locks', ['kill', 'locks']],
  ])('a read-only mount gives all of a store that was %s', (_, how) => passes('readOnlyMount', ...how))

  test('a reader on a read-only mount follows a writer on another, or they keep each other out', () =>
    passes('twoMounts'))
})
