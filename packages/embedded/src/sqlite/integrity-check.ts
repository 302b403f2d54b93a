// A process that runs SQLite's check of every page on the file that it is given.

import { coded } from '../damage.js'
import type { Reply } from '../thread/thread.js'
import { checkIntegrity } from './tasks.js'

let reply: Reply
try {
  reply = { result: checkIntegrity(process.argv[2] as string) }
} catch (error) {
  reply = { error: coded(error) }
}
process.send?.(reply, () => process.exit())
