import { scrub } from 'cairnstore'
import { expect, test } from 'vitest'
import { bytes, contents } from '../../../test/support/values.js'
import { dieAfter, dump, full, isRecord, putBack, puts, reopen, rig, states } from './mirror-parts.js'

const BEFORE = { '/a': '1', '/gone': 'x' }
const AFTER = { '/a': '2', '/b': '3' }
const CHANGE = [...puts(AFTER), { type: 'delete', key: '/gone' }]

/** Runs `work` again and again, killed one write later each time, until it gets to its end. */
async function atEveryWrite(prepare, work, verify, sides = 2) {
  for (let count = 0; ; count++) {
    const parts = await rig(sides)
    await prepare(parts)
    const life = dieAfter(parts.disks, count)
    const done = await work(parts).then(
      () => true,
      () => false,
    )
    await parts.mirror.close()
    life.revive()
    await verify(parts, done)
    if (!life.died) return expect(count).toBeGreaterThan(3)
  }
}

test.each([2, 3])('a kill at any write of a batch on %i sides leaves all of it or none, for good', (sides) =>
  atEveryWrite(
    ({ mirror }) => mirror.batch(puts(BEFORE)),
    ({ mirror }) => mirror.batch(CHANGE, { atomic: true }),
    async ({ mirror, held }, done) => {
      await mirror.open()
      const seen = await contents(mirror)
      expect(done ? [AFTER] : [BEFORE, AFTER]).toContainEqual(seen)
      for (const [index, state] of states(mirror).entries())
        if (state === 'current') expect(await held(index)).toEqual(seen)
      await scrub(mirror)
      for (let index = 0; index < sides; index++) expect(await held(index)).toEqual(seen)
    },
    sides,
  ),
)

test.each([0, 1])('a write that only side %i got before a kill is finished by open, with no scrub', async (first) => {
  const { mirror, disks, raw, held } = await rig()
  await mirror.batch(puts(BEFORE))
  let atKill
  disks[1 - first].beforeWrite = async ([{ key }]) => {
    if (isRecord(key)) return
    while (!(await raw[first].has('/b')));
    atKill = await Promise.all(raw.map(dump))
  }
  await mirror.batch(CHANGE)
  await mirror.close()
  disks[1 - first].beforeWrite = undefined
  for (const index of [0, 1]) await putBack(raw[index], atKill[index])
  expect(await held(1 - first)).toEqual(BEFORE)

  await mirror.open()
  expect([mirror.status().degraded, await held(0), await held(1)]).toEqual([false, AFTER, AFTER])
})

test.each([0, 1])(
  'side %i loses its last writes in a crash, at any point, and no deleted key comes back',
  async (bad) => {
    const { mirror, disks, raw, held } = await rig()
    await mirror.batch(puts({ ...BEFORE, '/too': 'y' }))
    const history = []
    disks[bad].beforeWrite = async () => history.push(await dump(raw[bad]))
    await mirror.delete('/too')
    await mirror.batch(CHANGE)
    disks[bad].beforeWrite = undefined
    const good = await dump(raw[1 - bad])
    expect(history).toHaveLength(4)
    for (const old of history) {
      await mirror.close()
      await putBack(raw[bad], old)
      await putBack(raw[1 - bad], good)
      await mirror.open()
      expect(await contents(mirror)).toEqual(AFTER)
      await scrub(mirror)
      expect([await held(0), await held(1)]).toEqual([AFTER, AFTER])
    }
  },
)

test('a kill at any write of creating, opening or closing needs no manual step', () =>
  atEveryWrite(
    () => {},
    ({ mirror }) => mirror.open().then(() => reopen(mirror)),
    async ({ mirror }) => {
      await mirror.open()
      await mirror.put('/a', bytes('1'))
      await scrub(mirror)
      expect(states(mirror)).toEqual(['current', 'current'])
    },
  ))

test.each([0, 1])('a kill at any write of rebuilding side %i never lets it pass for whole', (bad) => {
  const many = Object.fromEntries(Array.from({ length: 40 }, (_, n) => [`/k/${n}`, 'v']))
  return atEveryWrite(
    async ({ mirror, disks }) => {
      await mirror.batch(puts(BEFORE))
      disks[bad].beforeWrite = full
      await mirror.batch([...CHANGE, ...puts(many)])
    },
    ({ mirror }) => scrub(mirror),
    async ({ mirror, disks, raw, held }) => {
      const atKill = await dump(raw[bad])
      disks[1 - bad].openError = new Error('unplugged')
      const alone = await mirror.open().then(
        () => contents(mirror),
        () => 'refused',
      )
      expect([BEFORE, 'refused', { ...AFTER, ...many }]).toContainEqual(alone)
      await mirror.close()
      await putBack(raw[bad], atKill)
      disks[1 - bad].openError = undefined

      await mirror.open()
      expect(await contents(mirror)).toEqual({ ...AFTER, ...many })
      await scrub(mirror)
      expect(await held(bad)).toEqual({ ...AFTER, ...many })
    },
  )
})
