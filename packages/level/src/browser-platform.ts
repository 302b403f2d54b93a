import pDefer from 'p-defer'
import { LockedError, UnsupportedError } from '#core'
import { quote } from '#kit'

/** The little that is used of the browser's API. The DOM's types would apply to this package's Node files too. */
interface Browser {
  indexedDB?: { databases(): Promise<{ name?: string }[]> }
  navigator?: {
    locks?: { request(name: string, options: { signal: AbortSignal }, hold: () => Promise<void>): Promise<void> }
  }
}

/** A page that is being reloaded or closed lets go of its locks a moment later. */
const LOCK_WAIT_MS = 2000

const browser = globalThis as Browser

/** Whether IndexedDB has a database of this name. Opening one would create it. */
export async function databaseExists(name: string): Promise<boolean> {
  const databases = await browser.indexedDB?.databases()
  return databases?.some((database) => database.name === name) ?? false
}

/** Keeps this origin's other tabs, workers and instances out of a store. Resolves with the function that lets go. */
export async function lockDatabase(name: string): Promise<() => Promise<void>> {
  const locks = browser.navigator?.locks
  if (!locks || !browser.indexedDB) {
    throw new UnsupportedError(
      `The store ${quote(name)} needs IndexedDB and Web Locks. Serve the page over HTTPS, or from localhost.`,
    )
  }
  const granted = pDefer<void>()
  const released = pDefer<void>()
  const signal = AbortSignal.timeout(LOCK_WAIT_MS)
  const held = locks.request(`cairnstore:${name}`, { signal }, () => {
    granted.resolve()
    return released.promise
  })
  try {
    await Promise.race([granted.promise, held])
  } catch (error) {
    if (!signal.aborted) throw error
    throw new LockedError(`The store ${quote(name)} is open in another tab, worker or instance. Close it there first.`)
  }
  return () => {
    released.resolve()
    return held
  }
}
