// Two SQLite libraries in one process do not see each other's locks, so that one would delete the log that the other is
// writing. Which one there is depends on Node's flags, and each thread has its own.

import { isBuiltin } from 'node:module'
import { getEnvironmentData, setEnvironmentData } from 'node:worker_threads'

const CHOICE = 'cairnstore.usesNodeSqlite'
const hasFlag = process.allowedNodeEnvironmentFlags.has('--experimental-sqlite')

/** Whether `node:sqlite` is to be used if it is there. The app's own worker threads inherit the choice. */
export const PREFERS_BUILT_IN = (getEnvironmentData(CHOICE) ?? (!hasFlag || isBuiltin('node:sqlite'))) as boolean
setEnvironmentData(CHOICE, PREFERS_BUILT_IN)

/** The flags that give a new thread or process the same driver. */
export const DRIVER_FLAGS = hasFlag ? [PREFERS_BUILT_IN ? '--experimental-sqlite' : '--no-experimental-sqlite'] : []
