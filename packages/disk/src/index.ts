/**
 * What authors of stores in a folder need: its lock, its size, its margin, and putting its names on stable storage.
 * @module cairnstore/kit/disk
 */

export { IF_BUNDLED, loadAddon } from './addons.js'
export { folderSize, hasCode, isStray, syncFolder, unlessGone } from './files.js'
export { Margin, type MarginOptions } from './margin.js'
export { type FolderLock, lockFolder } from './folder-lock.js'
export { type LockOptions, type QuickLock, keepSharedLock, openQuickLock, openToLock, tryLock } from './system-lock.js'
export { inUse } from './in-use.js'
export { roomOn } from './room.js'
