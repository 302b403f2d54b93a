// What a store on LMDB does on a thread: all that writes, since LMDB's write lock and its commits block.

import { closeSync, fstatSync, ftruncateSync, openSync, writeSync } from 'node:fs'
import { type Fault, type Step, Unknown, VERSION, asFault, isFault } from '../damage.js'
import type { Access } from '../engine.js'
import { openToRead } from '../reading.js'
import { HEADER_BYTES, type Refusal, type Target, type Write, apply } from '../writes.js'
import { type Environment, PAGE_BYTES, claimProcessId, openEnvironment, pin, transact } from './environment.js'
import { Inspection } from './inspection.js'
import { NativeReader } from './native-reader.js'
import { type Meta, commitOf, currentMeta, nodesIn, openPages, readMetas, readPage, valueOf } from './pages.js'
import { Turnstile } from './turnstile.js'
import { FORMAT_KEY, damagedPart, seal, unseal } from './values.js'
import { isForeign, isWithin, spanOf } from './walk.js'

/** How much of the data `check` looks at: 16 MiB. */
const CHECKED_PAGES = 2048
/** How often the readers of processes that have died are cleared away. Each keeps pages from being reused. */
const READER_CHECK_MS = 1000
/** A copy is committed in parts of this size. */
const COPY_BYTES = 4 << 20

/** That of the store which has borrowed this thread. */
let environment: Environment
/** Its file, if it may write. */
let writable: number | undefined
let turnstile: Turnstile | undefined
let readersCheckedAt = 0
/** LMDB numbers only the commits that change something. */
let ownCommits = 0
let hasChanged = false

const target: Target = {
  get(key) {
    const stored = environment.getBinaryFast(key)
    return stored && unseal(key, stored)
  },
  fill: (chunk, range) => new NativeReader(environment).fill(chunk, range),
  put(key, bytes, start, end) {
    environment.putSync(key, seal(key, bytes, start, end))
    hasChanged = true
  },
  delete(key) {
    if (environment.removeSync(key)) hasChanged = true
  },
}

export async function create(file: string): Promise<void> {
  const draft = openEnvironment(file, 'draft')
  try {
    putFormat(draft)
  } finally {
    await draft.close()
  }
}

/** Comes before `open`, which must not await. */
export async function prepare(file: string, access: Access): Promise<void> {
  if (access !== 'frozen') turnstile = await Turnstile.beside(file, access !== 'write')
}

/** False if another process with this one's id has the file open. */
export function open(file: string, access: Access): boolean {
  withPages(file, (fd) => {
    if (readMetas(fd).every((meta) => isForeign(fd, meta))) throw new Unknown()
    currentMeta(fd)
  })
  if (access === 'frozen') return true
  if (access === 'write') writable = openSync(file, 'r+')
  const openIt = (): Environment => openEnvironment(file, 'write')
  environment = turnstile ? turnstile.opening(openIt) : openIt()
  return claimProcessId(environment)
}

export async function close(): Promise<void> {
  if (writable !== undefined) closeSync(writable)
  writable = undefined
  turnstile?.close()
  turnstile = undefined
  await environment?.close()
  environment = undefined as never
}

export function commit(writes: Write[]): Refusal[] {
  if (performance.now() - readersCheckedAt > READER_CHECK_MS) {
    environment.readerCheck()
    readersCheckedAt = performance.now()
  }
  hasChanged = false
  const refusals = committing(() => apply(writes, target))
  ownCommits += Number(hasChanged)
  return refusals
}

/** Rises with each commit that is not this thread's. */
export function othersCommits(): number {
  return (environment.getStats() as { lastTxnId: number }).lastTxnId - ownCommits
}

/** The pages that a commit frees can be used only once there has been another. */
export function commitNothing(): void {
  committing(() => environment.putSync(FORMAT_KEY, formatEntry()))
}

function committing<T>(work: () => T): T {
  return (turnstile as Turnstile).committing(() => transact(environment, work))
}

/**
 * After a sync that failed, Linux takes the pages for written, and no later sync writes them. A commit syncs all its
 * other pages before it counts, so only a header can be left out that way. Written anew, it is part of the next sync.
 */
export function rewriteHeaders(): void {
  const fd = writable as number
  transact(environment, () => {
    if (currentMeta(fd).commit !== environment.getWriteTxnId() - 1) {
      throw new Error('The disk has lost the last commit. Close the store in every process, and open it again.')
    }
    for (const number of [0, 1]) writeSync(fd, readPage(fd, number), 0, PAGE_BYTES, number * PAGE_BYTES)
    // The file system may take the new blocks of a failed commit for unwritten, even once another has written them.
    const usedBytes = PAGE_BYTES * (1 + Math.max(...readMetas(fd).map(({ lastPage }) => lastPage)))
    if (process.platform === 'linux' && fstatSync(fd).size > usedBytes) ftruncateSync(fd, usedBytes)
  })
}

export function check(file: string, access: Access, key: string): Fault[] {
  return withPages(file, (fd) => {
    currentMeta(fd)
    const pinned = access === 'frozen' ? undefined : pin(environment)
    try {
      return new Inspection(fd, currentMeta(fd)).some(CHECKED_PAGES, key)
    } finally {
      pinned?.done()
    }
  })
}

export function* verify(file: string, access: Access): Generator<Step, void> {
  let fd, reader, pinned
  try {
    currentMeta((fd = openPages(file)))
    if (access !== 'frozen') pinned = pin((reader = openEnvironment(file, 'read')))
    yield* new Inspection(fd, currentMeta(fd)).all()
  } catch (error) {
    yield asFault(error)
  } finally {
    pinned?.done()
    // With no write under way, it closes at once.
    void reader?.close()
    if (fd !== undefined) closeSync(fd)
  }
}

/** Takes what the tree leads to, and then, where that is damaged, what the pages that it has lost still hold. */
export function* copy(from: string, to: string, faults: readonly Fault[]): Generator<Step, void> {
  const draft = openEnvironment(to, 'draft')
  const fd = openToRead(from)
  let done = 0
  let waiting: [key: Buffer, stored: Buffer][] = []
  let bytes = 0
  const flush = (append: boolean): void => {
    transact(draft, () => {
      for (const [key, stored] of waiting) {
        if (append || !draft.doesExist(key)) done++
        draft.putSync(key, seal(key, stored, HEADER_BYTES, stored.length), { append })
      }
    })
    ;[waiting, bytes] = [[], 0]
  }
  const keep = (key: Buffer, stored: Buffer): void => {
    if (key.toString() !== FORMAT_KEY) waiting.push([key, stored])
    bytes += key.length + stored.length
  }

  try {
    if (fd !== undefined) {
      const meta = likeliestMeta(fd)
      const filePages = fstatSync(fd).size / PAGE_BYTES
      const lastPage = meta.isWhole ? Math.max(meta.lastPage, filePages) : filePages
      const inspection = new Inspection(fd, { ...meta, commit: Infinity, lastPage })
      let isTreeWhole = true
      for (const step of inspection.all(keep)) {
        if (bytes > COPY_BYTES) flush(true)
        if (isFault(step) && step.range) isTreeWhole = false
        if (!isFault(step)) yield { done, total: meta.data.entries }
        else if (faults.length === 0) yield step
      }
      flush(true)
      const spans = faults.flatMap(({ range }) => (range ? [spanOf(range)] : []))
      // Past the header's last page lie those of a commit that a crash cut short.
      const end = meta.isWhole ? Math.min(meta.lastPage + 1, filePages) : filePages
      for (const number of spans.length > 0 && !isTreeWhole ? lostPages(fd, inspection, end) : []) {
        for (const node of nodesIn(readPage(fd, number), true)) {
          const stored = spans.some((span) => isWithin(span, node.key)) && valueOf(fd, node)
          if (stored && node.key.length > 0 && !damagedPart(node.key, stored)) keep(node.key, stored)
        }
        if (bytes > COPY_BYTES) flush(false)
        yield { done }
      }
      flush(false)
    }
    putFormat(draft)
    yield { done: done + 1 }
  } finally {
    void draft.close()
    if (fd !== undefined) closeSync(fd)
  }
}

/** The header whose tree was written last, since its own number may be what is damaged. */
function likeliestMeta(fd: number): Meta {
  const [latest, earlier] = readMetas(fd)
  const rootOf = ({ data }: Meta): number => commitOf(fd, data.root)
  const areInStep = latest.isWhole && earlier.isWhole && latest.commit === earlier.commit + 1
  const isSwapped = areInStep ? rootOf(earlier) > earlier.commit : rootOf(earlier) > rootOf(latest)
  return isSwapped ? earlier : latest
}

/** The pages before `end` that are neither free nor in the tree, the oldest first. */
function lostPages(fd: number, { accounted }: Inspection, end: number): number[] {
  const lost: { number: number; commit: number }[] = []
  for (let number = 2; number < end; number++) {
    if (!accounted.has(number)) lost.push({ number, commit: commitOf(fd, number) })
  }
  return lost.sort((a, b) => a.commit - b.commit).map(({ number }) => number)
}

/** Twice, so that each header leads to a copy, and no single fault makes an empty store look like another program's. */
function putFormat(draft: Environment): void {
  for (let copies = 0; copies < 2; copies++) transact(draft, () => draft.putSync(FORMAT_KEY, formatEntry()))
}

function formatEntry(): Uint8Array {
  const bytes = Buffer.from(' '.repeat(HEADER_BYTES) + JSON.stringify({ version: VERSION }))
  return seal(FORMAT_KEY, bytes, HEADER_BYTES, bytes.length)
}

function withPages<T>(file: string, use: (fd: number) => T): T {
  const fd = openPages(file)
  try {
    return use(fd)
  } finally {
    closeSync(fd)
  }
}
