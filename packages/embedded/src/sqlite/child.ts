// A process that runs one task on the file that it is given.

import { coded } from '../damage.js'
import type { Access } from '../engine.js'
import type { Reply } from '../thread/thread.js'
import { checkLog } from './log.js'
import { mendLog } from './mend.js'
import { checkIntegrity } from './tasks.js'

const TASKS = { checkIntegrity, checkLog, mendLog }

export type ChildTask = keyof typeof TASKS

const [task, file, access] = process.argv.slice(2) as [ChildTask, string, Access]

let reply: Reply
try {
  reply = { result: TASKS[task](file, access) }
} catch (error) {
  reply = { error: coded(error) }
}
process.send?.(reply, () => process.exit())
