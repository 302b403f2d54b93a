import { ChecksumDatastore, IOError, MirrorDatastore, WrappingDatastore } from 'cairnstore'
import { MemoryDatastore } from 'cairnstore/level'
import { onTestFinished } from 'vitest'
import { stored } from '../../../test/support/stored.js'
import { bytes, contents } from '../../../test/support/values.js'

export const isRecord = (key) => key.startsWith('/.cairnstore/mirror/')
export const puts = (entries) =>
  Object.entries(entries).map(([key, value]) => ({ type: 'put', key, value: bytes(value) }))

/** Asks `beforeWrite`, which may throw or wait, about every write. */
export class Disk extends WrappingDatastore {
  beforeWrite
  openError

  _open() {
    if (this.openError) throw this.openError
  }

  put(key, value, options) {
    return this.batch([{ type: 'put', key, value }], options)
  }

  delete(key, options) {
    return this.batch([{ type: 'delete', key }], options)
  }

  batch(operations, options) {
    const waiting = (async () => this.beforeWrite?.(operations))()
    return waiting.then(() => super.batch(operations, options))
  }
}

export function full() {
  throw new IOError('no space left on device')
}

export function fullForData(operations) {
  if (!operations.every(({ key }) => isRecord(key))) full()
}

/** Checksummed sides in memory. `raw` is what lies beneath each checksum, and stays open. */
export async function rig(count = 2) {
  const backEnds = Array.from({ length: count }, () => new MemoryDatastore())
  const raw = backEnds.map((store) => stored(store))
  for (const store of raw) await store.open()
  const disks = backEnds.map((store) => new Disk(store))
  const sides = disks.map((disk) => new ChecksumDatastore(disk))
  const statuses = []
  const mirror = new MirrorDatastore(sides, { onStatus: (status) => statuses.push(statesIn(status)) })
  onTestFinished(() => mirror.close())
  /** What one side holds, by itself. */
  const held = (index) => contents(new ChecksumDatastore(raw[index]), { filter: ({ key }) => !isRecord(key) })
  return { raw, disks, sides, mirror, statuses, held }
}

const statesIn = (status) => status.sides.map(({ state }) => state)
export const states = (mirror) => statesIn(mirror.status())

export async function flip(store, key) {
  const value = await store.get(key)
  value[value.length - 1] ^= 1
  await store.put(key, value)
}

/** Lets this many more writes through, on all disks together. Then nothing is written, as after a kill. */
export function dieAfter(disks, count) {
  const life = { died: false, revive: () => disks.forEach((disk) => (disk.beforeWrite = undefined)) }
  for (const disk of disks) {
    disk.beforeWrite = () => {
      if (count-- > 0) return
      life.died = true
      throw new IOError('killed')
    }
  }
  return life
}

export const dump = (store) => store.query().toArray()

export async function putBack(store, entries) {
  await store.batch((await store.queryKeys().toArray()).map((key) => ({ type: 'delete', key })))
  await store.batch(entries.map((entry) => ({ type: 'put', ...entry })))
}

export async function reopen(mirror, options?) {
  await mirror.close()
  await mirror.open(options)
}
