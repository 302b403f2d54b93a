// Takes a contender. Gives the blocks that it applies in a second.

import { strictEqual } from 'node:assert'
import { answer } from '../child-process.js'
import { shuffled } from '../engines/data.js'
import { inTempFolder, rateOf } from '../harness.js'
import { CONTENDERS, type Payments } from './contenders.js'

const [BLOCKS, PAYMENTS, ACCOUNTS] = [5000, 20, 9000]

const draws = shuffled(BLOCKS * PAYMENTS, 4)
const hashOf = (number: number): string => `0x${String(number).padStart(64, '0')}`
const blocks = Array.from({ length: BLOCKS }, (_, number): Payments => {
  const own = draws.slice(number * PAYMENTS, (number + 1) * PAYMENTS)
  const payments = own.map((draw) => ({ to: `a${draw % ACCOUNTS}`, amount: draw }))
  return { number, hash: hashOf(number), parentHash: hashOf(number - 1), payments }
})

const rate = await inTempFolder(async (folder) => {
  const store = await CONTENDERS[process.argv[2] as keyof typeof CONTENDERS](folder)
  const rate = await rateOf(BLOCKS, async () => store.follow(blocks))
  strictEqual(await store.total(), (draws.length * (draws.length - 1)) / 2)
  await store.close()
  return rate
})
answer({ rate })
