import { fork } from 'node:child_process'
import { once } from 'node:events'
import type { ContenderName } from './contenders.js'
import type { Work } from './workloads.js'

/** A contender in a process of its own, which ends when it is disposed of. */
export interface Member extends AsyncDisposable {
  /** Calls a second. */
  rateOf(work: Work): Promise<number>
}

/** Resolves once its store is open. */
export async function startMember(name: ContenderName, folder: string): Promise<Member> {
  const child = fork(new URL('member-process.js', import.meta.url), [name, folder])
  const exited = once(child, 'exit')
  const answer = async (): Promise<unknown> => {
    const failed = exited.then(([status]) => Promise.reject(new Error(`The ${name} ended with status ${status}.`)))
    return (await Promise.race([once(child, 'message'), failed]))[0]
  }
  await answer()
  return {
    async rateOf(work: Work): Promise<number> {
      child.send(work)
      return (await answer()) as number
    },
    async [Symbol.asyncDispose](): Promise<void> {
      if (child.connected) child.disconnect()
      await exited
    },
  }
}
