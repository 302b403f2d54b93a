import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import { scrub } from 'cairnstore'
import { total } from 'cairnstore/indexes'
import { MemoryDatastore } from 'cairnstore/level'
import { replicate } from 'cairnstore/replica'
import { expect, test } from 'vitest'
import { tempFolder } from '../support/folders.js'
import { contents } from '../support/values.js'
import { BLOCKS, backfill, journalIn } from './killed-backfill.js'

const sumUpTo = (number) => (number * (number + 1)) / 2

test.each(['level', 'sqlite'])(
  'a backfill on %s that is killed goes on, and applies each block once',
  async (engine) => {
    const [folder, replica] = [tempFolder(), new MemoryDatastore()]
    const script = new URL('killed-backfill.js', import.meta.url).pathname
    let reached = 0
    // A commit follows each thousandth block, so the delays spread the kills over its steps.
    for (const delayMs of [0, 3, 10]) {
      const run = promisify(execFile)(process.execPath, [
        script,
        engine,
        folder,
        reached + (reached ? 1000 : 1500),
        delayMs,
      ])
      await expect(run).rejects.toMatchObject({ signal: 'SIGKILL' })
      await using journal = journalIn(engine, folder)
      const { watermark, id } = await journal.head()
      expect([watermark >= Math.max(reached, 1), watermark < BLOCKS, id]).toEqual([true, true, `${watermark}`])
      expect((await total(journal, 'byBalance')).sums).toEqual({ balance: sumUpTo(watermark) })
      await replicate(journal, replica)
      reached = watermark
    }
    await using journal = journalIn(engine, folder)
    expect(await backfill(journal)).toBe(BLOCKS + 1)
    expect((await total(journal, 'byBalance')).sums).toEqual({ balance: sumUpTo(BLOCKS) })
    expect((await scrub(journal)).findings).toEqual([])
    await replicate(journal, replica)
    expect(await contents(replica, { prefix: '/accounts' })).toEqual(await contents(journal))
  },
)
