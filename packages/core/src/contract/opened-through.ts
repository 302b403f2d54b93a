import type { Datastore, OpenOptions } from './datastore.js'

const TOP = Symbol('cairnstore.openedThrough')

/** The outermost wrapper that this `open` came through, if any. `routesOf` that one shows what lies above a store. */
export function openedThrough(options: OpenOptions): Datastore | undefined {
  return (options as { [TOP]?: Datastore })[TOP]
}

/** The options that a wrapper opens its children with. */
export function throughWrapper(wrapper: Datastore, options: OpenOptions): OpenOptions {
  return { [TOP]: wrapper, ...options } as OpenOptions
}

/** An option of `open`: this is the stack of a `SharedDatastore`, through which the other processes write too. */
export const asSharedStack = Symbol('cairnstore.asSharedStack')
