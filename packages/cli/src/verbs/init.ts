import { type InitStoreOptions, initStore } from '#config/internal'
import type { Invocation } from '../invocation.js'

/** `cairnstore init` */
export async function init(run: Invocation, { shared, engine }: InitStoreOptions, directory: string): Promise<void> {
  const { spec, created } = await initStore(directory, { ...(await run.stackOptions()), shared, engine })
  await run.result(
    { spec, created },
    created ? `Created a store in ${directory}. Its spec is ${spec}.` : `Every back end in ${spec} is ready.`,
  )
}
