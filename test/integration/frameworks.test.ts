import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { cpSync, readFileSync, readdirSync, renameSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { initStore } from 'cairnstore/config'
import { expect, onTestFinished, test } from 'vitest'
import { LOOPBACK, reservePorts } from '../../bench/servers/ports.js'
import { blocksOf, root } from '../support/docs.js'
import { tempFolder } from '../support/folders.js'
import { envOf, node24, runWith, tarball } from '../support/installing.js'

const env = { ...envOf(node24), NEXT_TELEMETRY_DISABLED: '1', DO_NOT_TRACK: '1' }

/** Starts the server on a store, and gives a function that posts to it. */
async function serve(main, store) {
  const [host, port] = [LOOPBACK, ...(await reservePorts(1))]
  const child = spawn(node24, [main], { env: { ...env, STORE: store, HOST: host, HOSTNAME: host, PORT: port } })
  const exited = once(child, 'close')
  const stop = () => (child.kill('SIGKILL'), exited)
  onTestFinished(stop)
  let output = ''
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (chunk) => (output += chunk))
  await expect.poll(() => output, { timeout: 60_000 }).toMatch(/Ready|Listening/)
  const post = async (path) => {
    const response = await fetch(`http://${host}:${port}${path}`, { method: 'POST' })
    return response.ok ? response.json() : response.status
  }
  return { post, stop, output: () => output }
}

test.each([
  ['next', '.next/standalone', 'server.js'],
  ['nitro', '.output', 'server/index.mjs'],
])(
  'a production build of examples/%s runs all three engines, away from its project',
  async (name, output, main) => {
    const [app, deployed, stores] = [tempFolder(), join(tempFolder(), 'deployed'), tempFolder()]
    cpSync(join(root, 'examples', name), app, { recursive: true })
    await runWith(env, app, 'npm', 'install', '--no-audit', await tarball())
    await runWith(env, app, 'npm', 'run', 'build')
    renameSync(join(app, output), deployed)
    rmSync(app, { recursive: true })

    for (const engine of ['level', 'sqlite', 'lmdb']) {
      await initStore(join(stores, engine), { engine })
      const { post, stop, output } = await serve(join(deployed, main), join(stores, engine))
      const answers = [await post('/visits'), await post('/maintenance'), await post('/visits')]
      expect(answers, output()).toEqual([{ visits: 1 }, { ran: [engine, engine] }, { visits: 2 }])
      await stop()
    }

    // Each in turn, the one that a store needs last first.
    for (const [engine, missing] of [
      ['sqlite', /dist.thread.main\.js$/],
      ['lmdb', /lmdb.*\.node$/],
      ['level', /classic-level.*\.node$/],
      ['level', /koffi.*\.node$/],
      ['level', /crc32.*\.node$/],
    ]) {
      const files = readdirSync(deployed, { recursive: true }).filter((path) => missing.test(path))
      for (const path of files) rmSync(join(deployed, path), { force: true })
      const { post, stop, output } = await serve(join(deployed, main), join(stores, engine))
      expect([missing, await post('/maintenance')]).toEqual([missing, 500])
      await expect.poll(output).toContain('If the app was bundled')
      await stop()
    }
  },
  20 * 60_000,
)

test("the manual shows those examples' own files", () => {
  const shown = blocksOf('docs/frameworks.md').map(({ flags, code }) => [flags[0].slice('file='.length), code])
  expect(shown.length).toBeGreaterThan(2)
  for (const [path, code] of shown) expect(readFileSync(join(root, path), 'utf8')).toBe(code)
})
