import { execFile } from 'node:child_process'
import { cpSync, readdirSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { expect, test, vi } from 'vitest'
import { migrateStore, openStore } from 'cairnstore/config'
import {
  KEYS,
  editSpec,
  encrypted,
  everything,
  expectFull,
  fullStore,
  leaksIn,
} from '../../packages/config/test/migrating.js'
import { level } from '../../packages/config/test/specs.js'
import { SeededRandom } from '../../packages/testing/src/seeded-random.js'
import { ok } from '../../packages/cli/test/command.js'
import { tempFolder } from '../support/folders.js'

const PROGRAM = fileURLToPath(new URL('killed-migration.js', import.meta.url))
const USERS = 400
const KILLS = Number(process.env.CAIRNSTORE_KILLS ?? 32)

const diesAt = (...args) =>
  new Promise((resolve, reject) =>
    execFile(process.execPath, [PROGRAM, ...args.map(String)], (error) =>
      error && error.signal !== 'SIGKILL' ? reject(error) : resolve(error !== null),
    ),
  )

/** Says which of the two stores the folder holds. It looks at a copy, since an open may finish the switch. */
async function wholeIn(folder, old) {
  const copy = tempFolder()
  cpSync(folder, copy, { recursive: true })
  let which = 'new'
  await using store = await openStore(copy).catch((error) => {
    expect(error).toMatchObject({ code: 'ERR_LAYOUT', message: expect.stringContaining('cairnstore migrate') })
    which = 'old'
    editSpec(copy, old)
    return openStore(copy)
  })
  await expectFull(store, USERS)
  return which
}

test.each([
  ['SQLite in the same folder', { type: 'sqlite', path: 'data' }],
  ['LevelDB in another', level('new')],
])(
  `after each of ${KILLS / 2} kills on the way to %s, one store is whole and the command finishes`,
  { timeout: 20_000 * KILLS },
  async (_, backEnd) => {
    vi.stubEnv('MIGRATE_KEYS', KEYS)
    const [old, next, other] = [
      everything(level()),
      everything(encrypted(backEnd)),
      everything(encrypted({ type: 'lmdb', path: 'third' })),
    ]
    const original = await fullStore(level(), USERS)
    const random = new SeededRandom(1)
    const found = new Set()
    for (let kills = 0, step = 0; kills < KILLS / 2;) {
      const folder = tempFolder()
      cpSync(original, folder, { recursive: true })
      editSpec(folder, next)
      // Each step of the switch in turn, and then moments of the copy.
      const died = await (step === undefined
        ? diesAt(folder, 'time', random.below(400))
        : diesAt(folder, 'step', step++))
      if (!died) step = undefined
      if (!died) continue
      found.add(await wholeIn(folder, old))

      const isEditedAgain = ++kills % 4 === 0
      if (isEditedAgain) editSpec(folder, other)
      await (kills % 5 === 0 ? ok('migrate', folder) : migrateStore(folder))
      await using store = await openStore(folder)
      await expectFull(store, USERS)
      const names = readdirSync(folder).filter((name) => !name.endsWith('.json'))
      expect([names, leaksIn(join(folder))]).toEqual([[isEditedAgain ? 'third' : backEnd.path], []])
    }
    expect([...found].sort()).toEqual(['new', 'old'])
  },
)
