// A process that runs SQLite's check of every page on the file that it is given.

import { type Coded, coded } from '../damage.js'
import { valueOf } from './driver.js'
import { openStore } from './format.js'

export interface Verdict {
  problem?: string
  error?: Coded
}

function judge(file: string): Verdict {
  try {
    const result = String(valueOf(openStore(file, { readOnly: true, waitMs: 60_000 }), 'PRAGMA integrity_check(1)'))
    return result === 'ok' ? {} : { problem: result.replace(/^\*.*\n/, '').replace(/[^ -~]+/g, ' ') }
  } catch (error) {
    return { error: coded(error) }
  }
}

process.send?.(judge(process.argv[2] as string), () => process.exit())
