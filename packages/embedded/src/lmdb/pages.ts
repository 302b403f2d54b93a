// LMDB trusts its file, and a damaged page can crash it. These functions read the same pages and trust nothing.
// The layout is data format 2 on a 64-bit, little-endian machine.

import { readSync } from 'node:fs'
import { Damaged, Unknown } from '../damage.js'
import { openToRead } from '../reading.js'
import { MAX_KEY_BYTES, PAGE_BYTES } from './environment.js'

const [PAGE_HEADER_BYTES, NODE_HEADER_BYTES, OVERFLOW_LINK_BYTES, META_BYTES] = [24, 8, 24, 168]
const [BRANCH, LEAF, OVERFLOW, META] = [1, 2, 4, 8]
const [MAGIC, DATA_VERSION] = [0xbeefc0de, 2]
const ON_OVERFLOW_PAGES = 1
/** The free list has whole numbers for keys. Its flags also record that the file has no folder of its own. */
const FREE_LIST_FLAGS = 0x4008
/** A flag that means nothing there, in a file that was made with LMDB_RESTORE=safe in the environment. */
const SAFE_RESTORE = 0x800
/** 16 TiB. LMDB maps as much as the header claims. */
const MOST_PAGES = 2 ** 31

export interface Tree {
  depth: number
  pages: number
  entries: number
  root: number
}

/** One of the two headers. Commits take turns at them. */
export interface Meta {
  isWhole: boolean
  commit: number
  lastPage: number
  freeList: Tree
  data: Tree
}

/** In a branch, `page` is the child's. In a leaf, the value is either `inline` or on `pages` pages from `page` on. */
export interface Node {
  key: Buffer
  inline: Buffer | undefined
  size: number
  page: number
  pages: number
  /** What it takes up in its page. */
  start: number
  end: number
}

export function openPages(file: string): number {
  const fd = openToRead(file)
  if (fd === undefined) throw new Damaged({ problem: 'is missing', range: {} })
  return fd
}

/** What lies past the end of the file reads as zeros. */
export function readPage(fd: number, number: number, bytes = PAGE_BYTES): Buffer {
  const page = Buffer.allocUnsafe(bytes)
  return page.fill(0, number < MOST_PAGES ? readSync(fd, page, 0, bytes, number * PAGE_BYTES) : 0)
}

export function wordAt(bytes: Buffer, at: number): number {
  return bytes.readUInt32LE(at) + 2 ** 32 * bytes.readInt32LE(at + 4)
}

/** Both headers, the later first. It throws for LMDB files of other kinds. */
export function readMetas(fd: number): [Meta, Meta] {
  const read = (): Buffer => Buffer.concat([0, 1].map((number) => readPage(fd, number, META_BYTES)))
  let both = read()
  // Another process may be writing one.
  for (let again = read(); !again.equals(both); again = read()) both = again
  const pageBytes = both.readUInt32LE(48)
  const isOtherSize = pageBytes !== PAGE_BYTES && pageBytes >= META_BYTES && pageBytes <= 0x10000
  const hasOtherPages = isOtherSize && hasMagic(readPage(fd, 0, pageBytes + 28), pageBytes + 24)
  if (hasMagic(both, 16) || hasOtherPages) throw new Unknown()

  const [first, second] = [0, 1].map((slot) => parseMeta(both.subarray(slot * META_BYTES), slot)) as [Meta, Meta]
  return first.commit > second.commit ? [first, second] : [second, first]
}

/** The header that LMDB goes by. It throws unless both are whole. */
export function currentMeta(fd: number): Meta {
  const [latest, earlier] = readMetas(fd)
  if (latest.isWhole && earlier.isWhole && latest.commit === earlier.commit + 1) return latest
  throw new Damaged({ problem: 'has a damaged header', range: {} })
}

/** The commit that wrote this page, or 0 if it is none. */
export function commitOf(fd: number, number: number): number {
  const header = readPage(fd, Math.max(number, 0), PAGE_HEADER_BYTES)
  return wordAt(header, 0) === number ? wordAt(header, 8) : 0
}

/** The nodes of a page, or `undefined` unless it is what it should be in every field. */
export function parsePage(page: Buffer, number: number, isLeaf: boolean, meta: Meta): Node[] | undefined {
  const [lower, upper] = [page.readUInt16LE(20), page.readUInt16LE(22)]
  if (!hasHeader(page, number, isLeaf ? LEAF : BRANCH, meta) || lower === 0 || lower > upper) return undefined
  const nodes = nodesIn(page, isLeaf)
  let end = PAGE_HEADER_BYTES + upper
  // The nodes fill the end of the page, with no gap.
  for (const node of nodes.toSorted((a, b) => a.start - b.start)) {
    if (node.start !== end || (!node.inline && (node.page < 2 || node.page + node.pages - 1 > meta.lastPage)))
      return undefined
    end = node.end
  }
  return end === PAGE_BYTES && 2 * nodes.length === lower ? nodes : undefined
}

/** Those nodes of a page that make sense by themselves. */
export function nodesIn(page: Buffer, isLeaf: boolean): Node[] {
  const nodes: Node[] = []
  const pointersEnd = Math.min(PAGE_HEADER_BYTES + page.readUInt16LE(20), PAGE_BYTES - 1)
  for (let pointer = PAGE_HEADER_BYTES; pointer < pointersEnd; pointer += 2) {
    const node = nodeAt(page, PAGE_HEADER_BYTES + page.readUInt16LE(pointer), isLeaf)
    if (node) nodes.push(node)
  }
  return nodes
}

/**
 * The start of a leaf node's value, or all of it.
 * @param meta - If given, the result is `undefined` unless the value's pages have the header that they should.
 */
export function valueOf(fd: number, node: Node, meta?: Meta, size = node.size): Buffer | undefined {
  if (node.inline) return node.inline
  const pages = readPage(fd, node.page, PAGE_HEADER_BYTES + Math.min(size, node.size))
  const isWhole = !meta || (hasHeader(pages, node.page, OVERFLOW, meta) && pages.readUInt32LE(20) === node.pages)
  return isWhole ? pages.subarray(PAGE_HEADER_BYTES) : undefined
}

function nodeAt(page: Buffer, start: number, isLeaf: boolean): Node | undefined {
  if (start + NODE_HEADER_BYTES > PAGE_BYTES) return undefined
  const [size, flags, keyBytes] = [page.readUInt32LE(start), page.readUInt16LE(start + 4), page.readUInt16LE(start + 6)]
  const keyEnd = start + NODE_HEADER_BYTES + keyBytes
  const dataEnd = keyEnd + (!isLeaf ? 0 : flags === 0 ? size : OVERFLOW_LINK_BYTES)
  if (keyBytes > MAX_KEY_BYTES || dataEnd > PAGE_BYTES) return undefined
  const key = page.subarray(keyEnd - keyBytes, keyEnd)
  const node: Node = {
    key,
    inline: undefined,
    size,
    page: size + 2 ** 32 * flags,
    pages: 1,
    start,
    end: dataEnd + (dataEnd & 1),
  }
  if (!isLeaf) return node
  if (flags === 0) return Object.assign(node, { inline: page.subarray(keyEnd, dataEnd) })
  Object.assign(node, { page: wordAt(page, keyEnd), pages: wordAt(page, keyEnd + 16) })
  const fits = PAGE_HEADER_BYTES + size <= node.pages * PAGE_BYTES && size < 2 ** 29
  return flags === ON_OVERFLOW_PAGES && fits && node.page >= 0 ? node : undefined
}

/** LMDB takes a page of a commit that is yet to come for its own, and writes to its read-only map. */
function hasHeader(page: Buffer, number: number, flags: number, { commit }: Meta): boolean {
  const writtenBy = wordAt(page, 8)
  return wordAt(page, 0) === number && writtenBy >= 0 && writtenBy <= commit && page.readUInt16LE(18) === flags
}

function hasMagic(bytes: Buffer, at: number): boolean {
  return bytes.readUInt32LE(at) === MAGIC
}

function parseMeta(bytes: Buffer, slot: number): Meta {
  const treeAt = (at: number): Tree => ({
    depth: bytes.readUInt16LE(at + 6),
    pages: wordAt(bytes, at + 8) + wordAt(bytes, at + 16) + wordAt(bytes, at + 24),
    entries: wordAt(bytes, at + 32),
    root: wordAt(bytes, at + 40),
  })
  const [lastPage, commit] = [wordAt(bytes, 144), wordAt(bytes, 152)]
  const isWhole =
    bytes.readUInt16LE(18) === META &&
    hasMagic(bytes, 24) &&
    bytes.readUInt32LE(28) === DATA_VERSION &&
    wordAt(bytes, 32) === 0 &&
    bytes.readUInt32LE(48) === PAGE_BYTES &&
    (bytes.readUInt16LE(52) & ~SAFE_RESTORE) === FREE_LIST_FLAGS &&
    bytes.readUInt16LE(100) === 0 &&
    [wordAt(bytes, 40) / PAGE_BYTES / 4, lastPage].every((pages) => pages > 0 && pages < MOST_PAGES) &&
    commit % 2 === slot
  return { isWhole, commit, lastPage, freeList: treeAt(48), data: treeAt(96) }
}
