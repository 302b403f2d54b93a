// One stack writes a store, and another opens it. The second reads it and leaves it right, or is refused untouched.

import { mkdirSync } from 'node:fs'
import { MountDatastore, compareKeys, json, scrub } from 'cairnstore'
import { lookup } from 'cairnstore/indexes'
import { declare } from 'cairnstore/kit'
import { expect } from 'vitest'
import { SeededRandom } from '../../packages/testing/src/seeded-random.js'
import { MapDatastore } from '../conformance/map-datastore.js'
import { LAYOUT_KEY } from '../support/stored.js'
import { LAYERS, build } from './layers.js'

const KEYS = ['/a/1', '/a/2', '/b', '/s/1', '/s/2']
const REFUSALS = ['ERR_LAYOUT', 'ERR_UNSUPPORTED']

class DurableMap extends MapDatastore {
  constructor(map) {
    super({ durable: true })
    declare(this, { shared: false })
    this.map = map
  }

  _sync() {}
}

function drawLayers(random) {
  const drawn = Array.from({ length: random.below(5) }, () => random.pick(LAYERS))
  const once = [...new Set(drawn)]
  return random.below(3) === 0 ? once : LAYERS.filter((layer) => once.includes(layer))
}

function change(layers, random) {
  const at = random.below(layers.length + 1)
  const added = random.pick(LAYERS.filter((layer) => !layers.includes(layer)))
  return random.pick([
    () => layers.toSpliced(at, 0, added),
    () => LAYERS.filter((layer) => layer === added || layers.includes(layer)),
    () => layers.toSpliced(at, 1),
    () => layers.toSpliced(at, 1, added),
    () => layers.toSpliced(at, 2, ...layers.slice(at, at + 2).reverse()),
    () => drawLayers(random),
  ])()
}

/** A stack is the `root` layers or, with `side`, a mount of those and of others at `/s`. */
function drawPair(random) {
  const unmoved = (layers) => layers.filter((layer) => layer !== 'namespace')
  if (random.below(3) > 0) {
    const root = drawLayers(random)
    return [{ root }, { root: change(root, random) }]
  }
  const [root, side] = [unmoved(drawLayers(random)), unmoved(drawLayers(random))]
  const [newRoot, newSide] = [unmoved(change(root, random)), unmoved(change(side, random))]
  return random.pick([
    [
      { root, side },
      { root: newRoot, side },
    ],
    [
      { root, side },
      { root, side: newSide },
    ],
    [
      { root, side },
      { root: newRoot, side: newSide },
    ],
    [
      { root, side },
      { root: newRoot, side, names: ['store', 'new disk'] },
    ],
    [
      { root, side },
      { root: side, side: root, names: ['other', 'store'] },
    ],
    [{ root, side }, { root }],
    [{ root }, { root: newRoot, side }],
  ])
}

class Disks {
  maps = new Map()

  constructor(folder) {
    mkdirSync(folder, { recursive: true })
    this.folder = folder
  }

  /** A mirror's first side is the store that has no mirror. */
  backEnd(given) {
    const name = given.replace(/0$/, '')
    if (!this.maps.has(name)) this.maps.set(name, new Map())
    return new DurableMap(this.maps.get(name))
  }

  /** A mirror numbers its openings, so of its records only the keys count. */
  bytes(names = [...this.maps.keys()]) {
    const all = names.map((name) => [
      name,
      [...this.maps.get(name)].map(([key, value]) => (key.includes('/mirror/') ? key : `${key}=${value}`)).sort(),
    ])
    return Object.fromEntries(all)
  }

  async use({ root, side, names = ['store', 'other'] }, work) {
    const holders = []
    const [first, second] = [root, side].map((layers, at) => layers && build(layers, this, holders, names[at]))
    const store = second ? new MountDatastore({ '/': first, '/s': second }) : first
    try {
      for (const holder of holders) await holder.open()
      await store.open()
      return await work(store, { first, second })
    } finally {
      await store.close()
      for (const holder of holders.toReversed()) await holder.close()
    }
  }
}

const prefixOf = ({ root }) => (root.includes('namespace') ? '/ns' : '')
const expires = ({ root, side = root }, key) =>
  (key.startsWith('/s/') ? side : root).some((each) => /expiry/.test(each))

/** `model` has the keys as the back end spells them. */
async function write(store, stack, model, random, keys) {
  for (const key of keys) {
    const value = { email: `${prefixOf(stack)}${key}@example.org`, tag: random.below(2) }
    const lifetime = expires(stack, key) && random.below(2) ? { expiresAt: Date.now() + 3_600_000 } : {}
    await store.put(key, json.encode(value), { expiresAt: Infinity, ...lifetime })
    model.set(prefixOf(stack) + key, { value, ...lifetime })
  }
}

async function read(store, stack, model, parts) {
  const prefix = prefixOf(stack)
  const wanted = [...model]
    .filter(([key]) => key.startsWith(`${prefix}/`))
    .map(([key, rest]) => ({ key: key.slice(prefix.length), ...rest }))
    .sort((a, b) => compareKeys(a.key, b.key))
  const shown = ({ value, ...rest }) => ({ value: json.decode(value), ...rest })
  for (const { key, value } of wanted) expect(json.decode(await store.get(key))).toEqual(value)
  // A namespace's records show in a view of the whole, as they are stored.
  const listed = await store.query({ filter: ({ key }) => !key.startsWith('/ns/.cairnstore/') }).toArray()
  expect(listed.map(shown)).toEqual(wanted)
  for (const [layers, part, mountPoint] of [
    [stack.root, parts.first, ''],
    [stack.side, parts.second, '/s'],
  ]) {
    if (!layers?.includes('indexes')) continue
    const found = await lookup(part, 'byTag', { equals: [1] }).toArray()
    const isOwn = ({ key }) => !stack.side || key.startsWith('/s/') === (mountPoint === '/s')
    expect(found.map(({ key }) => mountPoint + key)).toEqual(
      wanted.filter((entry) => isOwn(entry) && entry.value.tag === 1).map(({ key }) => key),
    )
  }
}

const refusalOf = (work) =>
  work.then(
    () => undefined,
    (error) => (REFUSALS.includes(error.code) ? error : Promise.reject(error)),
  )

/** Says how it went: `misplaced` if the first stack is none that opens, `refused`, `read`, or `written`. */
async function tryPair([first, second], disks, random, isOfRelease) {
  const model = new Map()
  if (await refusalOf(disks.use(first, (store) => write(store, first, model, random, KEYS)))) return 'misplaced'
  if (isOfRelease) {
    for (const map of disks.maps.values()) map.delete(LAYOUT_KEY)
    await disks.use(first, (store, parts) => read(store, first, model, parts))
  }

  const before = disks.bytes()
  if (await refusalOf(disks.use(second, (store, parts) => read(store, second, model, parts)))) {
    expect(disks.bytes(Object.keys(before))).toEqual(before)
    await disks.use(first, (store, parts) => read(store, first, model, parts))
    return 'refused'
  }
  const refusal = await refusalOf(
    disks.use(second, (store) => write(store, second, model, random, ['/a/2', '/c', '/s/1'])),
  )
  // Whichever of the two stacks still opens must find all that was written, in its indexes too.
  let readers = 0
  for (const stack of [second, first]) {
    const check = async (store, parts) => {
      await read(store, stack, model, parts)
      // A new side of a mirror has yet to be filled.
      const { findings } = await scrub(store)
      expect(findings.filter(({ message }) => !/side/i.test(message))).toEqual([])
    }
    if (!(await refusalOf(disks.use(stack, check)))) readers++
  }
  expect(readers).toBeGreaterThan(0)
  return refusal ? 'read' : 'written'
}

export async function tryPairs(count, folder, isOfRelease) {
  const tally = { misplaced: 0, refused: 0, read: 0, written: 0 }
  for (let seed = 1; tally.refused + tally.read + tally.written < count; seed++) {
    const random = new SeededRandom(seed)
    const pair = drawPair(random)
    const outcome = await tryPair(pair, new Disks(`${folder}/${seed}`), random, isOfRelease).catch((error) => {
      error.message = `Seed ${seed}, ${JSON.stringify(pair)}: ${error.message}`
      throw error
    })
    tally[outcome]++
  }
  return tally
}
