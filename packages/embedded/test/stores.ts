import { execFileSync, spawn } from 'node:child_process'
import { createCipheriv } from 'node:crypto'
import { once } from 'node:events'
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { LmdbDatastore } from 'cairnstore/lmdb'
import { SqliteDatastore } from 'cairnstore/sqlite'
import { expect, onTestFinished } from 'vitest'
import { root } from '../../../test/support/docs.js'
import { fingerprint, tempFolder } from '../../../test/support/folders.js'

function engine(type, BackEnd, fileName, pageBytes) {
  /** Closed when the test ends. */
  const create = (folder = tempFolder()) => {
    const store = new BackEnd(folder)
    onTestFinished(() => store.close())
    return store
  }
  const nodeArguments = (folder, code) => [
    ...['--no-warnings', '--input-type=module', '--eval'],
    `import fs from 'node:fs'
     import * as core from 'cairnstore'
     import { ${BackEnd.name} } from 'cairnstore/${type}'
     const store = new ${BackEnd.name}(${JSON.stringify(folder)})
     ${code}`,
  ]
  return {
    type,
    BackEnd,
    pageBytes,
    create,
    fileIn: (folder) => join(folder, fileName),

    /** The folder of a closed store that has had these batches. */
    async folderWith(...batches) {
      await using store = create()
      await store.open()
      for (const batch of batches) await store.batch(batch)
      return store.path
    },

    /** Runs a program that has `fs`, `core` and `store`, while this process stands still. Gives what it printed. */
    run: (folder, code) =>
      execFileSync(process.execPath, nodeArguments(folder, `${code}\nawait store.close()`), { cwd: root })
        .toString()
        .trim(),

    /** Starts such a program. `next` gives its next line. `through` is a command that runs Node. */
    start(folder, code, through = []) {
      const [program, ...args] = [...through, process.execPath, ...nodeArguments(folder, code)]
      const child = spawn(program, args, { cwd: root, stdio: ['pipe', 'pipe', 2] })
      const ended = once(child, 'close')
      const kill = () => (child.kill('SIGKILL'), ended)
      onTestFinished(kill)
      const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]()
      return { child, ended, kill, next: async () => (await lines.next()).value }
    },
  }
}

export const sqlite = engine('sqlite', SqliteDatastore, 'cairnstore.sqlite', 4096)
export const lmdb = engine('lmdb', LmdbDatastore, 'cairnstore.mdb', 8192)
export const ENGINES = [sqlite, lmdb]

/** Ends a started program's code, so that it lives until it is killed. */
export const STAY = `console.log('ready'); setInterval(() => store, 1000)`

export const keyOf = (index) => `/k/${String(index).padStart(6, '0')}`

/** Bytes that are found nowhere else in a file. */
export function valueOf(index, size = 200) {
  const start = Buffer.alloc(16)
  start.writeUInt32BE(index)
  return new Uint8Array(createCipheriv('aes-128-ctr', Buffer.alloc(16), start).update(Buffer.alloc(size)))
}

export const numbers = (length) => Array.from({ length }, (_, index) => index)
export const puts = (indexes, size?) =>
  indexes.map((index) => ({ type: 'put', key: keyOf(index), value: valueOf(index, size) }))
export const deletes = (indexes) => indexes.map((index) => ({ type: 'delete', key: keyOf(index) }))

export async function expectToHold(store, indexes, size?) {
  const entries = await store.query().toArray()
  expect(entries.map(({ key }) => key)).toEqual(indexes.map(keyOf))
  expect(entries.filter(({ value }, at) => Buffer.compare(value, valueOf(indexes[at], size)) !== 0)).toEqual([])
}

/** Changes a file in place. `change` gets its bytes. */
export function edit(file, change) {
  const content = readFileSync(file)
  change(content)
  writeFileSync(file, content, { flag: 'r+' })
}

/** Where the key's value starts. A page that was split may have left an old copy before it. */
export function placesOf(content, index) {
  const places = []
  for (let at = -1; (at = content.indexOf(valueOf(index, 16), at + 1)) >= 0;) places.push(at)
  expect(places).not.toEqual([])
  return places
}

export function flipValue(file, index) {
  edit(file, (content) => placesOf(content, index).forEach((at) => (content[at + 20] ^= 1)))
}

/** Overwrites a part of the page that holds this key's value. */
export function damagePage(engine, folder, index, from, to) {
  edit(engine.fileIn(folder), (content) => {
    for (const at of placesOf(content, index)) {
      const page = at - (at % engine.pageBytes)
      content.fill(0xee, page + from, page + to)
    }
  })
}

/** The files that hold data, with their hashes. Lock files, and an empty log, come of opening a folder. */
export function dataFiles(folder) {
  return Object.entries(fingerprint(folder)).filter(
    ([name]) =>
      !/^locks|-(lock|shm)$/.test(name) && !(name.endsWith('-wal') && readFileSync(join(folder, name)).length === 0),
  )
}

export const failure = (code, message = '') => ({ code, message: expect.stringContaining(message) })

/** What a job's helper throws for that. */
export const jobFailure = (code, message?) => ({ code: 'ERR_MAINTENANCE', cause: failure(code, message) })
