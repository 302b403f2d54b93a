import { type InitStoreOptions, findRepository, initStore } from '#config/internal'
import type { Invocation } from '../invocation.js'

const UNVERIFIED =
  'The data that was there has no checksums, so reads are not verified. To verify them, add a checksum to the ' +
  'spec and run cairnstore migrate.'

/** `cairnstore init` */
export async function init(
  run: Invocation,
  { shared, engine, acceptLayout }: InitStoreOptions,
  directory: string,
): Promise<void> {
  const options = await run.stackOptions()
  const repository = await findRepository(directory, options.types)
  const result = await initStore(directory, { ...options, shared, engine, acceptLayout })
  // Not in `initStore`, which an app may call at each start, also while its repository is down.
  if (repository) await repository.init({ signal: run.signal }).finally(() => repository.close())
  const { spec, created, unverified } = result
  const done = created ? `Created a store in ${directory}. Its spec is ${spec}.` : `Every back end in ${spec} is ready.`
  await run.result(result, unverified ? `${done} ${UNVERIFIED}` : done)
}
