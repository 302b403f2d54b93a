// Restores a backup, and is killed once its first frame is in the store.

import { restore } from 'cairnstore/backup'
import { STACKS } from './stacks.js'

const [name, folder, file] = process.argv.slice(2)
await restore(file, STACKS[name](folder), {
  replace: true,
  onProgress: ({ phase }) => phase === 'restore' && process.kill(process.pid, 'SIGKILL'),
})
