// A process that runs one check on the file that it is given.

import { coded } from '../damage.js'
import type { Access } from '../engine.js'
import type { Reply } from '../thread/thread.js'
import { checkLog } from './log.js'
import { checkIntegrity } from './tasks.js'

const [check, file, access] = process.argv.slice(2) as ['integrity' | 'log', string, Access]

let reply: Reply
try {
  reply = { result: check === 'log' ? checkLog(file) : checkIntegrity(file, access) }
} catch (error) {
  reply = { error: coded(error) }
}
process.send?.(reply, () => process.exit())
