import { type InitStoreOptions, initStore } from '#config/internal'
import type { Invocation } from '../invocation.js'

const UNVERIFIED =
  'The data that was there has no checksums, so reads are not verified. For that, add a checksum to the spec and run cairnstore migrate.'

/** `cairnstore init` */
export async function init(
  run: Invocation,
  { shared, engine, acceptLayout }: InitStoreOptions,
  directory: string,
): Promise<void> {
  const result = await initStore(directory, { ...(await run.stackOptions()), shared, engine, acceptLayout })
  const { spec, created, unverified } = result
  const done = created ? `Created a store in ${directory}. Its spec is ${spec}.` : `Every back end in ${spec} is ready.`
  await run.result(result, unverified ? `${done} ${UNVERIFIED}` : done)
}
