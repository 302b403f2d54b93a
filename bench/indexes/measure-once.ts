// Takes a contender. Gives the records that it indexes in a second, and then the lookups that it makes.

import { ok } from 'node:assert'
import { setTimeout as sleep } from 'node:timers/promises'
import { answer } from '../child-process.js'
import { inParallel, inTempFolder, rateOf } from '../harness.js'
import { CONTENDERS, ROWS } from './contenders.js'
import { TEAM_SIZE } from './users.js'

const USERS = 100_000
const LOOKUPS = 8000

const rates = await inTempFolder(async (folder) => {
  const store = await CONTENDERS[process.argv[2] as keyof typeof CONTENDERS](folder, USERS)
  const build = await rateOf(USERS, async () => store.build())
  const findTeam = async (serial: number): Promise<void> => {
    const team = (serial * 7919) % (USERS / TEAM_SIZE)
    const users = await store.lookup(team)
    ok(users.length === ROWS && users.every((user) => user.team === team))
  }
  // These reads, and the pause, settle LevelDB's compactions.
  await inParallel(LOOKUPS, 1, findTeam)
  await sleep(300)
  const lookup = await rateOf(LOOKUPS, () => inParallel(LOOKUPS, 1, findTeam))
  await store.close()
  return { build, lookup }
})
answer(rates)
