import { randomBytes } from 'node:crypto'
import { describe, expect, test } from 'vitest'
import { bytes, contents } from '../../../../test/support/values.js'
import { keyPair } from '../age.js'
import { DAY, catchUp, clockAt, holding, journaled, repositoryIn, restored } from './support.js'

const HARMS = {
  missing: (disk, key) => disk.delete(key),
  changed: async (disk, key) => {
    const value = await disk.get(key)
    value[value.length >> 1] ^= 1
    await disk.put(key, value)
  },
  cut: async (disk, key) => disk.put(key, (await disk.get(key)).subarray(0, -1)),
}

/** A backup, and three shipments that set /a to 1, 2 and 3. */
async function followed(options = {}) {
  const pass = clockAt()
  const { repository, disk } = repositoryIn(undefined, { spec: '{}', ...options })
  const store = await holding({ '/a': '0' }, journaled())
  await catchUp(repository, store)
  const moments = [new Date()]
  for (const value of ['1', '2', '3']) {
    pass()
    await store.put('/a', bytes(value))
    moments.push(pass())
    await catchUp(repository, store)
  }
  return { repository, disk, store, moments, pass }
}

describe.each(Object.entries(HARMS))('a %s', (harm, doHarm) => {
  test('piece or record fails verify, with no identity, and is named', async () => {
    const { repository, disk } = await followed((await keyPair()).to)
    // Nothing needs the follower's record, and nothing but its record tells of a backup.
    const keys = (await disk.keys()).filter(
      (key) => key !== '/follower' && !(harm === 'missing' && key.startsWith('/catalog/backups')),
    )
    expect(keys.length).toBeGreaterThanOrEqual(7)
    for (const key of keys) {
      const whole = await disk.get(key)
      await doHarm(disk, key)
      await expect(repository.verify(), key).rejects.toMatchObject({
        code: 'ERR_CORRUPT',
        message: expect.stringContaining(key),
      })
      await disk.put(key, whole)
    }
    expect(await repository.verify()).toMatchObject({ backups: 1, shipments: 3 })
  })

  test('shipment fails the moments after it with the target untouched, and not those before', async () => {
    const { repository, disk, moments } = await followed()
    await doHarm(disk, (await disk.keys('/changes'))[1])
    const target = await holding({ '/t/mine': 'x' }, journaled())
    for (const options of [{ at: moments[2] }, { at: 'latest' }, { at: moments[3], prefix: '/' }]) {
      await expect(repository.restore(target, { ...options, replace: true })).rejects.toMatchObject({
        code: 'ERR_CORRUPT',
        message: expect.stringMatching(/0000000002" .* The moments up to .*:02.000/),
      })
    }
    expect(await contents(target)).toEqual({ '/t/mine': 'x' })
    expect([await restored(repository, moments[0]), await restored(repository, moments[1])]).toEqual([
      { '/a': '0' },
      { '/a': '1' },
    ])
  })

  test('piece of a backup is gone round, if an older backup leads to the same moment', async () => {
    const { repository, disk, store, pass } = await followed()
    pass(DAY)
    await catchUp(repository, store, { backsUp: true })
    const [older, newer] = (await repository.list()).backups
    await doHarm(disk, `/backups/${newer.id}/000000`)
    const copy = journaled()
    expect(await repository.restore(copy, { at: 'latest' })).toMatchObject({
      backup: older.id,
      damage: [expect.stringContaining(newer.id)],
    })
    await doHarm(disk, `/backups/${older.id}/000000`)
    await expect(repository.restore(copy, { at: 'latest', replace: true })).rejects.toMatchObject({
      code: 'ERR_CORRUPT',
    })
    expect(await contents(copy)).toEqual({ '/a': '3' })
  })

  test("root or run's record loses no moment", async () => {
    const { repository, disk, store, moments } = await followed()
    for (const key of ['/repository', ...(await disk.keys('/catalog/runs'))]) await doHarm(disk, key)
    expect((await repository.list()).damage).toHaveLength(2)
    expect([await restored(repository, moments[2]), await restored(repository, 'latest')]).toEqual([
      { '/a': '2' },
      { '/a': '3' },
    ])
    await expect(repository.backup(store)).rejects.toThrow(/missing or damaged.*--take-over/)
    expect(await catchUp(repository, store, { takeOver: true })).toEqual([])
  })
})

test('a missing piece of a large shipment is found', async () => {
  const { repository, disk, store, pass } = await followed()
  const value = randomBytes(5_000_000)
  await store.put('/large', value)
  pass()
  await catchUp(repository, store)
  const copy = journaled()
  await repository.restore(copy, { at: 'latest' })
  expect(value.equals(await copy.get('/large'))).toBe(true)
  await disk.delete((await disk.keys('/changes')).at(-1))
  await expect(repository.verify()).rejects.toThrow(/0000000004-\w+\/000000" is missing/)
  await expect(restored(repository, 'latest')).rejects.toThrow('is missing')
})
