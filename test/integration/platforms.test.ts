import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { closeSync, cpSync, openSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { LevelDatastore } from 'cairnstore/level'
import { expect, onTestFinished, test } from 'vitest'
import { tempFolder } from '../support/folders.js'
import { install, tarball } from '../support/installing.js'

const env = {
  ...process.env,
  DENO_NO_UPDATE_CHECK: '1',
  BUN_ENABLE_CRASH_REPORTING: '0',
  DO_NOT_TRACK: '1',
  WINEDEBUG: '-all',
}

function setting(name) {
  expect(process.env[name], `Set ${name}: see .ci/platforms.`).toBeTruthy()
  return process.env[name]
}

/** How each platform runs a program, and what tells npm to install its addons. */
const PLATFORMS = {
  Deno: () => ({ command: ['deno', 'run', '--allow-all'], flags: [] }),
  Bun: () => ({ command: ['bun', '--no-install'], flags: [] }),
  '32-bit ARM': (root = setting('CAIRNSTORE_ARM_ROOT')) => ({
    command: ['qemu-arm', '-L', root, join(root, 'usr/bin/node')],
    flags: ['--cpu=arm', '--libc=glibc'],
  }),
  Windows: () => ({ command: ['wine', setting('CAIRNSTORE_WINDOWS_NODE')], flags: ['--os=win32'] }),
}

test.each(Object.keys(PLATFORMS))(
  'on %s both stores work, keep a second process out, and let go when killed',
  async (platform) => {
    const { command, flags } = PLATFORMS[platform]()
    const app = tempFolder()
    writeFileSync(join(app, 'package.json'), '{ "type": "module" }')
    await install(app, '--ignore-scripts', ...flags, await tarball())
    cpSync(new URL('platforms/exercise.js', import.meta.url), join(app, 'exercise.js'))

    // Under Wine, Node cannot write to a pipe of the host's.
    const start = (mode) => {
      const file = join(app, `${mode}.txt`)
      const fd = openSync(file, 'w')
      const [program, ...args] = command
      const child = spawn(program, [...args, 'exercise.js', mode], { cwd: app, env, stdio: ['ignore', fd, fd] })
      closeSync(fd)
      onTestFinished(() => void child.kill('SIGKILL'))
      return { child, ended: once(child, 'exit'), output: () => readFileSync(file, 'utf8').trim() }
    }
    const printed = async (mode) => {
      const { ended, output } = start(mode)
      await ended
      return output()
    }
    const second = ['ERR_LOCKED', 'ERR_LOCKED']
    expect(await printed('all')).toBe(JSON.stringify({ second, findings: [], keys: [38, 38], values: [7, 9] }))

    const holder = start('hold')
    await expect.poll(holder.output, { timeout: 120_000 }).toBe('open')
    expect(await printed('try')).toBe(JSON.stringify(second))
    holder.child.kill('SIGKILL')
    await holder.ended
    expect(await printed('try')).toBe(JSON.stringify(['opened', 'opened']))
    await using ours = new LevelDatastore(join(app, 'data'))
    expect(await ours.has('/held')).toBe(true)
  },
  600_000,
)
