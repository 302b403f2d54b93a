import { initStore } from '#config/internal'
import type { Invocation } from '../invocation.js'

/** `cairnstore init` */
export async function init(run: Invocation, { shared }: { shared?: boolean }, directory: string): Promise<void> {
  const { spec, created } = await initStore(directory, { ...(await run.stackOptions()), shared })
  await run.result(
    { spec, created },
    created ? `Created a store in ${directory}. Its spec is ${spec}.` : `Every back end in ${spec} is ready.`,
  )
}
