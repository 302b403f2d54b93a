// Runs the command's migrate, and dies at the nth change of a name in the file system, or after so many milliseconds of copying.

import fs from 'node:fs/promises'
import { syncBuiltinESMExports } from 'node:module'

const [folder, how, count] = process.argv.slice(2)
const die = () => process.kill(process.pid, 'SIGKILL')

let left = Number(count)
for (const name of ['rename', 'rm', 'mkdir']) {
  const real = fs[name]
  fs[name] = async (...args) => {
    const isOwn = /cairnstore-(migration|applied)|\.(old|migrating)$/.test(`${args[0]}`) || /\.old$/.test(`${args[1]}`)
    if (how === 'step' && isOwn && left-- === 0) die()
    const result = await real(...args)
    if (how === 'time' && `${args[1]}`.endsWith('progress.json')) setTimeout(die, left).unref()
    return result
  }
}
syncBuiltinESMExports()

process.argv = [process.argv[0], 'cairnstore', 'migrate', folder]
await import('../../packages/cli/dist/main.js')
