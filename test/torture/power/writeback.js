// The kernel writes changed pages to the disk when it likes, and in any order. This makes it write a random few.

import assert from 'node:assert/strict'
import { closeSync, fstatSync, openSync, readSync, readdirSync } from 'node:fs'
import { join } from 'node:path'
import koffi from 'koffi'

const PAGE_BYTES = 4096
/** The same number on every architecture, since Linux 6.5. */
const SYS_CACHESTAT = 451
/** Write the range and wait for it. Unlike a sync, this commits no size and no name. */
const WRITE_AND_WAIT = 7

const libc = koffi.load(null)
const syscall = libc.func('long syscall(long, long, void *, void *, long)')
const syncFileRange = libc.func('int sync_file_range(int, int64_t, int64_t, unsigned int)')

/** For each file beneath the folder that has any, the pages that differ from the disk's, with their bytes. */
export function dirtyFiles(folder) {
  return filesIn(folder).flatMap((path) => {
    const pages = withFile(path, (fd) => {
      const length = countDirty(fd, 0, 0) === 0 ? 0 : Math.ceil(fstatSync(fd).size / PAGE_BYTES)
      return Array.from({ length }, (_, index) => index * PAGE_BYTES)
        .filter((at) => countDirty(fd, at, PAGE_BYTES) > 0)
        .map((at) => ({ at, bytes: readPage(fd, at) }))
    })
    return pages?.length > 0 ? { path, pages } : []
  })
}

/** Of each file it writes nothing, all, or some pages, and marks those as `isWritten`. One at least is, and one is not. */
export function writeBackSome(files, random) {
  const all = files.flatMap(({ pages }) => pages)
  if (all.length < 2) return
  while (new Set(all.map(({ isWritten }) => isWritten)).size < 2) {
    for (const { pages } of files) {
      const edge = random.below(pages.length)
      const isChosen = random.pick([
        () => false,
        () => true,
        random.pick([(index) => index < edge, (index) => index > edge]),
        random.pick([(index) => index !== edge, () => random.oneIn(2)]),
      ])
      pages.forEach((page, index) => (page.isWritten = isChosen(index)))
    }
  }
  for (const { path, pages } of files) {
    withFile(path, (fd) => {
      for (const { at, isWritten } of pages) {
        if (isWritten) assert.equal(syncFileRange(fd, at, PAGE_BYTES, WRITE_AND_WAIT), 0, `Cannot write back ${path}.`)
      }
    })
  }
}

/** Once the disk is back: whether a page that was written back outlasted the cut, while another page did not. */
export function wasPartlyKept(files) {
  const pages = files.flatMap(
    ({ path, pages }) =>
      withFile(path, (fd) => pages.map((page) => ({ ...page, isKept: readPage(fd, page.at).equals(page.bytes) }))) ??
      pages,
  )
  return pages.some(({ isWritten, isKept }) => isWritten && isKept) && pages.some(({ isKept }) => !isKept)
}

function countDirty(fd, at, bytes) {
  const counts = new BigUint64Array(5)
  const result = syscall(SYS_CACHESTAT, fd, BigUint64Array.of(BigInt(at), BigInt(bytes)), counts, 0)
  assert.equal(result, 0, 'The kernel does not tell which pages are dirty. That takes Linux 6.5.')
  return Number(counts[1])
}

function readPage(fd, at) {
  const page = Buffer.alloc(PAGE_BYTES)
  return page.subarray(0, readSync(fd, page, 0, PAGE_BYTES, at))
}

function filesIn(folder) {
  return (unlessGone(() => readdirSync(folder, { withFileTypes: true })) ?? []).flatMap((entry) => {
    const path = join(folder, entry.name)
    return entry.isDirectory() ? filesIn(path) : entry.isFile() ? path : []
  })
}

function withFile(path, use) {
  const fd = unlessGone(() => openSync(path, 'r'))
  if (fd === undefined) return
  try {
    return use(fd)
  } finally {
    closeSync(fd)
  }
}

/** A stopped process still finishes the calls that it was in, so files can vanish. */
function unlessGone(call) {
  try {
    return call()
  } catch (error) {
    if (error.code !== 'ENOENT') throw error
  }
}
