import { fork } from 'node:child_process'
import { once } from 'node:events'
import { onAbort } from '#kit'
import type { Access } from '../engine.js'
import { type Reply, resultOf } from '../thread/thread.js'
import type { ChildTask } from './child.js'
import { DRIVER_FLAGS } from './choice.js'

// By way of `dist`, so that the path also holds for tests that load this file from `src`.
const CHILD = new URL('../../dist/sqlite/child.js', import.meta.url)

/** Runs a task in a process of its own, which can be ended, and can close the store's files without dropping our locks. */
export async function inChild(task: ChildTask, file: string, access: Access, signal?: AbortSignal): Promise<unknown> {
  const child = fork(CHILD, [task, file, access], {
    execArgv: DRIVER_FLAGS,
    stdio: ['ignore', 'ignore', 'ignore', 'ipc'],
  })
  let reply: Reply | undefined
  child.on('message', (message: Reply) => (reply = message))
  const stopListening = onAbort(signal, () => child.kill('SIGKILL'))
  const [code, diedOf] = (await once(child, 'close').finally(stopListening)) as [number | null, string | null]
  if (!reply) throw new Error(`The process for SQLite's task ${task} ended with ${diedOf ?? `code ${code}`}.`)
  return resultOf(reply)
}
