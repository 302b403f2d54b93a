import { spawn } from 'node:child_process'
import { mkdirSync, readFileSync, readdirSync, writeFileSync } from 'node:fs'
import { dirname, join, relative } from 'node:path'
import { fileURLToPath } from 'node:url'
import { initStore, openStore } from 'cairnstore/config'
import { expect, onTestFinished } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes, contents } from '../../../test/support/values.js'
import { folderWithSpec } from '../../config/test/specs.js'

const main = fileURLToPath(new URL('../dist/main.js', import.meta.url))

/** Starts the built command. `shows` waits for a pattern in its output. */
export function start(args, { env = {}, cwd = undefined } = {}) {
  const child = spawn(process.execPath, [main, ...args], { cwd, env: { ...process.env, ...env } })
  onTestFinished(() => void child.kill('SIGKILL'))
  const chunks = []
  let stderr = ''
  child.stdout.on('data', (chunk) => chunks.push(chunk))
  child.stderr.on('data', (chunk) => (stderr += chunk))
  child.stdin.on('error', () => {})
  const ended = new Promise((resolve) => {
    child.on('close', (status, signal) => {
      const output = Buffer.concat(chunks)
      resolve({ status, signal, output, stdout: output.toString(), stderr })
    })
  })
  const shows = (pattern) =>
    new Promise((resolve, reject) => {
      const look = () => {
        const match = pattern.exec(Buffer.concat(chunks) + stderr)
        if (match) resolve(match)
      }
      child.stdout.on('data', look)
      child.stderr.on('data', look)
      look()
      ended.then(() => reject(new Error(`The command ended without showing ${pattern}: ${stderr}`)))
    })
  return { child, ended, shows }
}

/** Runs the command to its end. A last argument that is an object may hold `input`, `env` and `cwd`. */
export async function cairnstore(...args) {
  const options = typeof args.at(-1) === 'object' ? args.pop() : {}
  const { child, ended } = start(args, options)
  child.stdin.end(options.input)
  const result = await ended
  expect(result.stderr, 'no stack trace').not.toMatch(/^\s+at /m)
  // A loaded machine makes any run long enough for a line of progress.
  return {
    ...result,
    stderr: result.stderr.replace(/^( *\d+% .*|.* so far|(count|backup|verify|restore): .*)\n/gm, ''),
  }
}

/** What a run that must succeed prints. */
export async function ok(...args) {
  const { status, stdout, stderr } = await cairnstore(...args)
  expect(status, stderr).toBe(0)
  return stdout
}

/** A new store that holds these keys. */
export async function storeWith(entries = {}, spec?) {
  const folder = spec ? folderWithSpec(spec) : tempFolder()
  await initStore(folder)
  await using store = await openStore(folder)
  const puts = Object.entries(entries).map(([key, value]) => ({ type: 'put', key, value: bytes(value) }))
  if (puts.length > 0) await store.batch(puts)
  return folder
}

export async function contentsOf(folder) {
  await using store = await openStore(folder)
  return await contents(store)
}

export function folderWith(files) {
  const folder = tempFolder()
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true })
    writeFileSync(join(folder, name), content)
  }
  return folder
}

/** The files beneath a folder, as text. */
export function filesIn(folder) {
  const files = readdirSync(folder, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile())
  const paths = files.map((entry) => join(entry.parentPath, entry.name))
  return Object.fromEntries(paths.map((path) => [relative(folder, path), readFileSync(path, 'utf8')]))
}

export function flipByte(path, offset) {
  const content = readFileSync(path)
  content[offset] ^= 0x40
  writeFileSync(path, content)
}
