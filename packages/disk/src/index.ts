// File system plumbing that the back ends share. The installed package does not export it.

export { folderSize, hasCode, syncFolder, unlessGone } from './files.js'
export { type FileLock, lockFile } from './file-lock.js'
