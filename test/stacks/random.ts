import { mkdirSync } from 'node:fs'
import { declare } from 'cairnstore/kit'
import { expect, onTestFinished, vi } from 'vitest'
import { SeededRandom } from '../../packages/testing/src/seeded-random.js'
import { MapDatastore } from '../conformance/map-datastore.js'
import { tempFolder } from '../support/folders.js'
import { LAYERS, isShared } from './layers.js'
import { Model } from './model.js'

export function stopClock() {
  vi.useFakeTimers({ toFake: ['Date'] })
  onTestFinished(() => void vi.useRealTimers())
}

/** Places whose back ends keep their data in maps. */
export function inMaps(folder) {
  mkdirSync(folder, { recursive: true })
  const maps = new Map()
  return (place) => ({
    folder: `${folder}/${place}`,
    backEnd(name) {
      const store = new MapDatastore()
      declare(store, { shared: false })
      maps.set(place + name, (store.map = maps.get(place + name) ?? store.map))
      return store
    },
  })
}

function draw(random) {
  // The wrappers with rules of placement come twice as often.
  const bag = [...LAYERS, 'blobs', 'journal', 'indexes']
  const layers = Array.from({ length: 1 + random.below(7) }, () => bag[random.below(bag.length)])
  return layers.filter((layer, at) => layer !== 'mirror' || layers.indexOf(layer) === at)
}

/** What the refusals advise: each wrapper once, in the order of the manual, and all within one shared store. */
function asAdvised(layers) {
  const shared = layers.filter(isShared).slice(0, 1)
  return [...shared, ...LAYERS.filter((layer) => !isShared(layer) && layers.includes(layer))]
}

/** Each stack matches the model, or is refused with advice that leads to one that does. */
export async function tryStacks(seeds) {
  stopClock()
  const folder = tempFolder()
  const tally = { matched: 0, refused: 0, steps: new Set() }
  for (const seed of seeds) {
    const drawn = draw(new SeededRandom(seed))
    for (const layers of [drawn, asAdvised(drawn)]) {
      const places = inMaps(`${folder}/${seed}-${layers === drawn}`)
      const model = new Model(layers, places, seed)
      try {
        const refusal = await model.open().catch((error) => error)
        if (refusal) {
          const what = `Seed ${seed}, ${layers.join(' > ')}: ${refusal.message}`
          expect([what, layers === drawn, refusal.code]).toEqual([
            expect.stringMatching(ADVICE),
            true,
            'ERR_UNSUPPORTED',
          ])
          tally.refused++
          continue
        }
        await model
          .run(layers === drawn ? 24 : 6)
          .catch((error) => Promise.reject(new Error(`Seed ${seed}. ${error.message}`, { cause: error })))
        if (layers === drawn) tally.matched++
        for (const step in model.done) tally.steps.add(step)
        break
      } finally {
        await model.close()
      }
    }
  }
  return tally
}

const ADVICE = /Move the \w+ wrapper down|Keep one of them|put the mirror inside one shared stack/
