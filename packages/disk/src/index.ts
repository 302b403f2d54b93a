// File system plumbing that the back ends share. The installed package does not export it.

export { folderSize, hasCode, syncFolder, unlessGone } from './files.js'
export { type FolderLock, lockFolder } from './folder-lock.js'
export { openToLock, tryLock } from './system-lock.js'
