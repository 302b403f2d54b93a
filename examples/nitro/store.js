import { openStore } from 'cairnstore/config'

/** A hot reload runs this module again, and a store can be open only once. `globalThis` outlives the reload. */
export function getStore() {
  return (globalThis.cairnstore ??= openStore(process.env.STORE).catch((error) => {
    globalThis.cairnstore = undefined
    throw error
  }))
}
