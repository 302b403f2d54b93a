import { expect, test } from 'vitest'
import { tempFolder } from '../support/folders.js'
import { EVERYTHING } from './layers.js'
import { Model } from './model.js'
import { inMaps, stopClock, tryStacks } from './random.js'

const COUNT = Number(process.env.CAIRNSTORE_STACKS ?? 60)

test(`each of ${COUNT} random stacks matches the model, or is refused`, { timeout: 2000 * COUNT }, async () => {
  const { matched, refused, steps } = await tryStacks(Array.from({ length: COUNT }, (_, at) => at + 1))
  expect([matched > COUNT / 2, refused > COUNT / 20, steps.size]).toEqual([true, true, 16])
})

test('the stack with everything matches the model', async () => {
  stopClock()
  const model = new Model(EVERYTHING, inMaps(tempFolder()), 1)
  await model.open()
  await model.run(200).finally(() => model.close())
  expect(Object.keys(model.done)).toHaveLength(16)
})
