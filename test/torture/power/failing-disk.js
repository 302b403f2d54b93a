// A disk whose writes can fail for a while. Its image lies on a tmpfs, with a hole for each free block. While the tmpfs
// is full, a store's write still succeeds, into the cache, and the sync that takes it to a new block fails.

import { mkdirSync, readFileSync, rmSync, statfsSync, writeFileSync } from 'node:fs'
import { basename, join } from 'node:path'
import { Disk, run } from './disk.js'

const IMAGE_BYTES = 256 << 20
/** The image may grow by this much while its tmpfs is being shrunk. */
const SLACK_BYTES = 4 << 20

const holderOf = (folder) => `${folder}.tmpfs`
const deviceOf = (folder) => run('findmnt', '--noheadings', '--output', 'SOURCE', folder).trim()
const resize = (holder, bytes) => run('mount', '-o', `remount,size=${bytes}`, holder)

export class FailingDisk extends Disk {
  #folder

  constructor(folder) {
    const image = join(holderOf(folder), 'image')
    mkdirSync(holderOf(folder))
    run('mount', '-t', 'tmpfs', '-o', `size=${2 * IMAGE_BYTES}`, 'tmpfs', holderOf(folder))
    super(folder, { image, bytes: IMAGE_BYTES })
    this.#folder = folder
    // If a write to its own journal or tables failed, ext4 would refuse all writes until the next mount.
    run('fallocate', '--length', String(IMAGE_BYTES), image)
    run('fstrim', folder)
  }

  restart() {
    super.restart()
    run('fstrim', this.#folder)
  }

  unmount() {
    super.unmount()
    run('umount', '--lazy', holderOf(this.#folder))
  }
}

/** For the `FailingDisk` that is mounted at `folder`, from any process. */
export function startFailing(folder) {
  const holder = holderOf(folder)
  // ext4 also takes free blocks for a file's extents, and turns read-only if one of those cannot be written back.
  // Syncing the device writes them now, and no file's data.
  run('sync', deviceOf(folder))
  const { blocks, bfree, bsize } = statfsSync(holder)
  resize(holder, (blocks - bfree) * bsize + SLACK_BYTES)
  try {
    writeFileSync(join(holder, 'ballast'), Buffer.alloc(2 * SLACK_BYTES))
  } catch (error) {
    if (error.code !== 'ENOSPC') throw error
  }
}

export function stopFailing(folder) {
  resize(holderOf(folder), 2 * IMAGE_BYTES)
  rmSync(join(holderOf(folder), 'ballast'))
}

/** How many writes of a file's data the disk has failed since it was mounted, by the count of ext4's warnings. */
export function countFailures(folder) {
  return Number(readFileSync(`/sys/fs/ext4/${basename(deviceOf(folder))}/warning_count`, 'utf8'))
}
