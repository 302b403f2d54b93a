import type { CallOptions, Datastore } from '#core'
import { type Bounds, keysOf } from '#kit'

/** Steps are short, since writes wait for them, and a long step's objects would outlive V8's young generation. */
export const KEYS_PER_STEP = 256

/** Runs `fn` between the wrapper's writes. */
export type Turn = <T>(fn: () => Promise<T>) => Promise<T>

/** The first keys within the bounds. Their values are not read, so damage in one stops nothing. */
export async function firstKeys(
  store: Datastore,
  bounds: Bounds,
  limit: number,
  options: CallOptions,
): Promise<string[]> {
  const keys: string[] = []
  for await (const chunk of store.scan({ ...bounds, keysOnly: true, limit }, options)) keys.push(...keysOf(chunk))
  return keys
}
