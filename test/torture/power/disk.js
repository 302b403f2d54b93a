import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { closeSync, existsSync, fstatSync, mkdirSync, openSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import koffi from 'koffi'

const EXT4_IOC_SHUTDOWN = 0x8004587d
/** Write nothing more, not even the file system's own journal. */
const NO_LOG_FLUSH = 2
const CANARY = 'never synced'

const ioctl = koffi.load(null).func('int ioctl(int, unsigned long, ...)')
export const run = (program, ...args) => execFileSync(program, args, { encoding: 'utf8', stdio: 'pipe' })

/** An ext4 image whose power can be cut. Its loop device goes with its mount, and that with the mount namespace. */
export class Disk {
  #folder
  #image

  constructor(folder, { image = `${folder}.img`, bytes = 1 << 30 } = {}) {
    this.#folder = folder
    this.#image = image
    mkdirSync(folder)
    run('mkfs.ext4', '-q', '-b', '4096', image, `${bytes >> 20}M`)
    this.#mount()
  }

  /** Makes ext4 commit its journal, as it does every 5 s: all names and sizes, and no page that is still dirty. */
  commitJournal() {
    writeFileSync(join(this.#folder, 'commit'), 'synced', { flush: true })
  }

  /** Drops all that was not synced. Calls on the disk fail from now on. */
  cut() {
    const fd = openSync(this.#folder, 'r')
    try {
      // On any other file system, this would take the machine's own disk down.
      const { dev } = fstatSync(fd)
      const backing = `/sys/dev/block/${(dev >> 8) & 0xfff}:${(dev & 0xff) | ((dev >> 12) & 0xfff00)}/loop/backing_file`
      assert.equal(readFileSync(backing, 'utf8').trim(), this.#image)
      writeFileSync(join(this.#folder, 'canary'), CANARY)
      assert.equal(ioctl(fd, EXT4_IOC_SHUTDOWN, 'void *', Uint32Array.of(NO_LOG_FLUSH)), 0, 'The cut was refused.')
    } finally {
      closeSync(fd)
    }
  }

  /** After a cut, once no process uses the disk. */
  restart() {
    run('umount', this.#folder)
    this.#mount()
    const canary = join(this.#folder, 'canary')
    assert(!existsSync(canary) || readFileSync(canary, 'utf8') !== CANARY, 'The cut kept a file that was never synced.')
    rmSync(canary, { force: true })
  }

  unmount() {
    run('umount', this.#folder)
  }

  #mount() {
    run('mount', '-t', 'ext4', '-o', 'loop,noinit_itable', this.#image, this.#folder)
  }
}
