import { createCipheriv, createHash } from 'node:crypto'
import { cpSync, readFileSync, readdirSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { compareKeys } from 'cairnstore'
import { LevelDatastore } from 'cairnstore/level'
import { ClassicLevel } from 'classic-level'
import { onTestFinished } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes } from '../../../test/support/values.js'

/** A store that is closed when the test ends. */
export function level(folder = tempFolder(), options?) {
  const store = new LevelDatastore(folder, options)
  onTestFinished(() => store.close())
  return store
}

/** Bytes that do not compress, the same for the same seed. */
export function noise(seed, length) {
  const key = createHash('md5').update(String(seed)).digest()
  return new Uint8Array(createCipheriv('aes-128-ctr', key, key).update(Buffer.alloc(length)))
}

export const keyOf = (index) => `/k/${String(index).padStart(4, '0')}`

/**
 * A closed store with three tables and a log, each of which overwrites and deletes keys of those before, so that losing
 * any of them shows. `model` is what it holds.
 */
export async function layeredStore(folder = tempFolder()) {
  const model: Record<string, string> = {}
  for (const [round, step] of [1, 2, 3, 5].entries()) {
    const store = new LevelDatastore(folder)
    for (let start = 0; start < 300; start += 30) {
      const operations = []
      for (let index = start; index < start + 30; index += step) {
        const key = keyOf(index)
        if (round > 0 && index % 7 === round) {
          delete model[key]
          operations.push({ type: 'delete', key })
        } else {
          const tail = index < 150 ? 'x'.repeat(100) : Buffer.from(noise(key + round, 75)).toString('base64')
          operations.push({ type: 'put', key, value: bytes((model[key] = `${round}:${key}:${tail}`)) })
        }
      }
      await store.batch(operations)
    }
    await store.close()
  }
  return { folder, model }
}

/** The paths of the files whose names match, oldest number first. */
export function files(folder, pattern: RegExp) {
  return readdirSync(folder)
    .filter((name) => pattern.test(name))
    .sort()
    .map((name) => join(folder, name))
}

export const tables = (folder) => files(folder, /\.ldb$/)
export const log = (folder) => files(folder, /\.log$/).at(-1)!
export const manifest = (folder) => files(folder, /^MANIFEST/).at(-1)!
export const sizeOf = (path) => statSync(path).size

/** Changes one byte in place. A negative offset counts from the end. */
export function flip(path, offset, bits = 0x40) {
  const content = readFileSync(path)
  content[offset < 0 ? content.length + offset : offset] ^= bits
  writeFileSync(path, content, { flag: 'r+' })
}

/** The store's files as they are now. Of an open store, that is what a kill would leave. */
export function copyOf(folder) {
  const copy = tempFolder()
  cpSync(folder, copy, { recursive: true, preserveTimestamps: true })
  return copy
}

export function inRange({ gte, lt }, key) {
  return (gte === undefined || compareKeys(key, gte) >= 0) && (lt === undefined || compareKeys(key, lt) < 0)
}

/** Runs `use` on the folder with classic-level alone. */
export async function withBare(folder, use, options = {}) {
  const db = new ClassicLevel<unknown, unknown>(folder, options)
  await db.open()
  try {
    return await use(db)
  } finally {
    await db.close()
  }
}

export const failure = (promise: Promise<unknown>): Promise =>
  promise.then(
    () => Promise.reject(new Error('It did not fail.')),
    (error) => error,
  )
