import { IOError, MirrorDatastore, WrappingDatastore, scrub } from 'cairnstore'
import { MemoryDatastore } from 'cairnstore/level'
import { expect, test } from 'vitest'
import { bytes, contents } from '../../../test/support/values.js'
import { flip, fullForData, rig, states } from './mirror-parts.js'

const recordBytes = async (side) => (await side.get('/.cairnstore/mirror/0/latest')).length

test('writes whose outcome cannot be read back do not pile up in the record', async () => {
  const { mirror, raw, disks, sides } = await rig()
  await mirror.put('/a', bytes('1'))
  for (const store of raw) await flip(store, '/a')
  for (const disk of disks) disk.beforeWrite = fullForData
  const sizes = []
  for (let n = 0; n < 400; n++) {
    await expect(mirror.put('/a', bytes('2'))).rejects.toThrow(/no space/)
    sizes.push(await recordBytes(sides[0]))
    if (n === 50) expect(states(mirror)).toEqual(['current', 'current'])
  }
  expect(Math.max(...sizes.slice(200))).toBeLessThanOrEqual(Math.max(...sizes.slice(0, 200)))

  for (const disk of disks) disk.beforeWrite = undefined
  await mirror.put('/a', bytes('3'))
  await scrub(mirror)
  expect([states(mirror), await contents(mirror)]).toEqual([['current', 'current'], { '/a': '3' }])
})

test('nor do the ranges of a salvage that fails at every scrub', async () => {
  class Unsalvageable extends WrappingDatastore {
    range

    async scrub({ salvage }) {
      if (salvage) throw new IOError('no space left on device')
      return { findings: [{ message: 'damaged', repaired: false, range: this.range }] }
    }
  }
  const sides = ['/a', '/b'].map((gte) =>
    Object.assign(new Unsalvageable(new MemoryDatastore()), { range: { gte, lt: `${gte}0` } }),
  )
  const mirror = new MirrorDatastore(sides)
  const counts = new Set()
  for (let n = 0; n < 5; n++) {
    await expect(scrub(mirror)).rejects.toThrow(/no space/)
    counts.add(
      Buffer.from(await sides[0].get('/.cairnstore/mirror/0/latest'))
        .toString()
        .match(/"gte"/g).length,
    )
  }
  expect([...counts]).toEqual([1])
})
