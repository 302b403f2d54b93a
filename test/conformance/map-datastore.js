import { BaseDatastore, compareKeys } from 'cairnstore'
import { declare, entryOf } from 'cairnstore/kit'

/** A sound back end, for tests to break in one way each. */
export class MapDatastore extends BaseDatastore {
  map = new Map()

  constructor(traits) {
    super({ type: 'map', atomicBatch: true, ...traits })
  }

  _get(key) {
    return this.map.get(key)?.slice()
  }

  _batch(operations) {
    for (const { type, key, value } of operations) {
      if (type === 'put') this.map.set(key, value)
      else this.map.delete(key)
    }
  }

  async *_scan({ gte = '/', lt = '0', reverse }) {
    const keys = this.sort([...this.map.keys()].filter((key) => compareKeys(key, gte) >= 0 && compareKeys(key, lt) < 0))
    if (reverse) keys.reverse()
    while (keys.length > 0) {
      const present = keys.splice(0, 16).filter((key) => this.map.has(key))
      yield present.map((key) => ({ key, value: this._get(key) }))
    }
  }

  sort(keys) {
    return keys.sort(compareKeys)
  }
}

/** The same with expiry and snapshots of its own. */
export class ExpiringMapDatastore extends MapDatastore {
  deadlines = new Map()

  constructor() {
    super()
    declare(this, { expires: true })
  }

  entry(key, options) {
    const { map, deadlines, takenAt = Date.now() } = options?.snapshot ?? this
    const deadline = deadlines.get(key)
    return map.has(key) && takenAt < deadline ? entryOf(key, map.get(key).slice(), deadline) : undefined
  }

  _get(key, options) {
    return this.entry(key, options)?.value
  }

  _batch(operations) {
    for (const { key, expiresAt } of operations) this.deadlines.set(key, expiresAt)
    super._batch(operations)
  }

  async *_scan(range, options) {
    const keys = Object.assign(new MapDatastore(), { map: (options.snapshot ?? this).map })._scan(range)
    for await (const chunk of keys) yield chunk.flatMap(({ key }) => this.entry(key, options) ?? [])
  }

  _snapshot() {
    return { map: new Map(this.map), deadlines: new Map(this.deadlines), takenAt: Date.now(), close() {} }
  }
}
