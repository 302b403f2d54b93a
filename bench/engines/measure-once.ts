// Takes a contender, a number of keys and, if not all, the kinds of work.

import { answer } from '../child-process.js'
import { inTempFolder } from '../harness.js'
import type { ContenderName } from './contenders.js'
import { WORKS, type Work, measure } from './workloads.js'

const [name, size, ...chosen] = process.argv.slice(2) as [ContenderName, string, ...Work[]]
answer(await inTempFolder((folder) => measure(name, folder, Number(size), chosen.length > 0 ? chosen : WORKS)))
