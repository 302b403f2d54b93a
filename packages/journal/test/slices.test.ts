import { gc, scrub } from 'cairnstore'
import { JournalDatastore } from 'cairnstore/journal'
import { MemoryDatastore } from 'cairnstore/level'
import { expect, test } from 'vitest'
import { inSlices, reportOf } from '../../../test/support/slices.js'
import { bytes } from '../../../test/support/values.js'

async function chain() {
  const raw = new MemoryDatastore()
  await raw.open()
  const journal = new JournalDatastore(raw, { keepBytes: 0 })
  const commit = (watermark) =>
    journal.commit([{ type: 'put', key: '/k', value: bytes(`${watermark}`) }], { watermark })
  for (let watermark = 1; watermark <= 30; watermark++) await commit(watermark)
  return { raw, journal, commit }
}

test('slices find nothing in a log with forks, restarts, a gc and new commits between them, and end', async () => {
  const { journal, commit } = await chain()
  await journal.rollbackTo(25)
  let head = 25
  const { reports, findings } = await inSlices(scrub, journal, {}, async (count) => {
    if (count === 3) await journal.finalize(8).then(() => gc(journal))
    if (count === 6) await journal.rollbackTo((head = 15))
    await commit(++head)
    await journal.close()
    await journal.open()
  })
  expect(reports.length).toBeGreaterThan(20)
  expect(findings).toEqual([])
})

test.each(['mark', 'log'])('slices find a missing %s record as a whole scrub does', async (kind) => {
  const { raw, journal } = await chain()
  await journal.rollbackTo(25)
  const keys = await raw.queryKeys({ filter: ({ key }) => key.includes(`/${kind}`) }).toArray()
  await raw.delete(keys[20])
  const whole = await reportOf(scrub(journal))
  expect(whole.findings).toMatchObject([{ message: expect.stringContaining(keys[20]) }])
  expect((await inSlices(scrub, journal)).findings).toEqual(whole.findings)
})
