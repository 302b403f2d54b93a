/// <reference lib="esnext.disposable" preserve="true" />

/**
 * The contract, the base classes, the capabilities and the wrappers. Runs in Node and in a browser.
 * @module cairnstore
 */

// The mirror is imported from `cairnstore`, and core imports no other package. So that entry is here.
export * from '#core'
export { MirrorDatastore, type MirrorOptions } from './mirror-datastore.js'
export type { MirrorStatus } from './side.js'
