import { BaseDatastore, compareKeys } from 'cairnstore'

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
