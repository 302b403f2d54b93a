import { promote as promoteStore } from '#replica'
import type { Invocation } from '../invocation.js'

/** `cairnstore promote` */
export async function promote(run: Invocation, _options: unknown, directory: string): Promise<void> {
  const promoted = await run.withStore(directory, ({ store }) => promoteStore(store, { signal: run.signal }))
  const line = promoted ? `${directory} now takes writes, and follows no source.` : `${directory} is no replica.`
  await run.result({ promoted }, line)
}
