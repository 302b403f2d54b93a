import { execFile } from 'node:child_process'
import { copyFileSync, existsSync, symlinkSync, writeFileSync } from 'node:fs'
import { basename, join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { beforeAll, expect, test } from 'vitest'
import { tempFolder } from '../support/folders.js'
import { node22 } from '../support/installing.js'

const path = (relative) => fileURLToPath(new URL(relative, import.meta.url))
const example = path('../../examples/helia')

async function run(args, cwd) {
  const fail = (error) => expect.fail(`${args[0]} failed: ${error.message}\n${error.stdout}`)
  return (await promisify(execFile)(node22, args, { cwd }).catch(fail)).stdout
}

/** Runs a program from ./helia in an empty folder, with the example's packages. Returns the JSON that it prints. */
async function runScript(name) {
  const folder = tempFolder()
  for (const each of ['node_modules', 'dist']) symlinkSync(join(example, each), join(folder, each))
  writeFileSync(join(folder, 'package.json'), '{ "type": "module" }')
  copyFileSync(path(`helia/${name}`), join(folder, name))
  return JSON.parse(await run([name], folder))
}

beforeAll(async () => {
  const major = parseInt(await run(['-p', 'process.versions.node']))
  expect(major, 'Helia needs Node 22: set CAIRNSTORE_NODE22 to its path').toBeGreaterThanOrEqual(22)
  const installed = existsSync(join(example, 'node_modules/helia'))
  expect(installed, 'run npm ci --ignore-scripts --prefix examples/helia').toBe(true)
  // This also checks our adapters against the types that Helia asks for.
  await run([path('../../node_modules/typescript/bin/tsc')], example)
}, 300_000)

test('Helia adds 45 MB, unpins 40 and collects; our gc leaves under 6 MB, and the pinned file is whole', async () => {
  const output = await run(['dist/shrink-repo.js'], example)
  const printed = Object.fromEntries(output.split('\n').map((line) => line.split(': ')))
  expect(parseFloat(printed.Added), output).toBeGreaterThanOrEqual(45)
  expect(parseFloat(printed["After cairnstore's gc"]), output).toBeLessThan(6)
  expect(parseFloat(printed["After cairnstore's gc"]), output).toBeGreaterThanOrEqual(5)
  expect(printed['Pinned file reads back whole']).toBe('true')
  expect(printed['Damaged blocks']).toBe('0')
})

test('Helia is never given a damaged block, and stores it anew after a salvage', async () => {
  const { file, ...seen } = await runScript('heal.js')
  expect(seen).toEqual({
    pins: [true],
    read: ['GetFailedError', 'ERR_CORRUPT'],
    found: [`/blocks/${basename(file, '.data')}`],
    healed: true,
    left: [],
  })
})

test("libp2p opens and closes its datastore, and finds its peers' records after a restart", async () => {
  expect(await runScript('peers.js')).toEqual({ afterStop: 'ERR_CLOSED', afterRestart: ['a note'], anew: ['a note'] })
})
