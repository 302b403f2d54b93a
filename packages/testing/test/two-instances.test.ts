import { CacheDatastore, ConflictError, MeasureDatastore } from 'cairnstore'
import { checkExpectations, contains, declare } from 'cairnstore/kit'
import { conformanceCases } from 'cairnstore/testing'
import { describe, expect, test } from 'vitest'
import { ExpiringMapDatastore, MapDatastore } from '../../../test/conformance/map-datastore.js'

/** The names of the cases, by how they end. */
async function outcomes(subject, only = '') {
  const names = { passed: [], skipped: [], failed: [] }
  for (const { name, run } of conformanceCases({ scale: 0.1, ...subject })) {
    if (!name.startsWith(only)) continue
    await run().then(
      ({ skipped }) => names[skipped ? 'skipped' : 'passed'].push(name),
      (error) => names.failed.push(`${name}: ${error.message}`),
    )
  }
  return names
}

const maps = new Map()
const turn = () => new Promise((resolve) => setImmediate(resolve))
const on = (Store) => ({ create: (place) => new Store(place) })
const topicsOf = (names) => [...new Set(names.map((name) => name.split(':')[0]))]

/** Has other writers, and neither compare-and-set nor snapshots. */
class Plain extends MapDatastore {
  constructor({ id }, declarations = { shared: true }) {
    super({ durable: true })
    declare(this, declarations)
    this.map = maps.get(id) ?? this.map
    maps.set(id, this.map)
  }
  _sync() {}
}

/** Has both. */
class Full extends Plain {
  constructor(place, declarations = { shared: true, checksExpect: true }) {
    super(place, declarations)
  }
  compare(expected = []) {
    checkExpectations(
      expected,
      expected.map(({ key }) => this._get(key)),
    )
  }
  _batch(operations, options) {
    this.compare(options.expect)
    super._batch(operations)
  }
  _snapshot() {
    return Object.assign(new MapDatastore(), { map: new Map(this.map), close() {} })
  }
  _get(key, options) {
    return options?.snapshot ? options.snapshot._get(key) : super._get(key)
  }
  _scan(range, options) {
    return options?.snapshot ? options.snapshot._scan(range) : super._scan(range)
  }
}

describe('a sound back end passes the whole suite', () => {
  test('with compare-and-set and snapshots', async () => {
    const { failed, skipped, passed } = await outcomes(on(Full))
    expect(failed).toEqual([])
    expect(topicsOf(skipped)).toEqual(['transactions', 'deadlines', 'two instances', 'jobs'])
    expect(passed.filter((name) => name.startsWith('two instances'))).toHaveLength(3)
  })

  test.each([undefined, (child) => new MeasureDatastore(child)])('with neither, wrapped by %s', async (wrap) => {
    const { failed, skipped } = await outcomes({ ...on(Plain), wrap })
    expect(failed).toEqual([])
    expect(topicsOf(skipped)).toEqual([
      ...(wrap ? ['keys'] : []),
      'expect',
      'transactions',
      'snapshots',
      'deadlines',
      'two instances',
      'jobs',
      'backups',
    ])
  })

  test('that expires keys and has no snapshots', async () => {
    const { failed, skipped } = await outcomes({
      create: () => Object.assign(new ExpiringMapDatastore(), { _snapshot: undefined }),
    })
    expect(failed).toEqual([])
    expect(topicsOf(skipped)).toContain('snapshots')
  })
})

test('a back end that claims to check ranges passes only if it does', async () => {
  class Claiming extends Full {
    constructor(place) {
      super(place, { shared: true, checksExpect: true, checksRanges: true })
    }
  }
  class Checking extends Claiming {
    _batch(operations, options) {
      for (const { keys, ...bounds } of options.expectRanges ?? []) {
        const found = [...this.map.keys()].filter((key) => contains(bounds, key))
        if (found.sort().join() !== keys.join()) throw new ConflictError(bounds.gte)
      }
      super._batch(operations, options)
    }
  }
  expect(await outcomes(on(Checking), 'transactions')).toMatchObject({ failed: [], skipped: [], passed: { length: 3 } })
  expect((await outcomes(on(Claiming), 'transactions')).failed).toContainEqual(
    expect.stringContaining('enters or leaves'),
  )
})

test('a stack is not raced, since a wrapper may be per instance', async () => {
  const create = (place) => new CacheDatastore(new Full(place), { maxBytes: 1000 })
  expect(await outcomes({ create }, 'two instances')).toMatchObject({ passed: [], failed: [], skipped: { length: 4 } })
})

const gapped = (wait) =>
  class extends Full {
    async _batch(operations, options) {
      this.compare(options.expect)
      await wait()
      super._batch(operations, {})
    }
  }

test.each([
  ['compares, awaits a microtask and then writes', 'racing', gapped(() => {})],
  ['compares, awaits a turn and then writes', 'racing', gapped(turn)],
  [
    'ignores expect',
    'racing',
    class extends Full {
      compare() {}
    },
  ],
  [
    'locks only the keys that it writes',
    'racing',
    class extends Full {
      async _batch(operations, options) {
        this.compare(options.expect)
        await turn()
        const written = options.expect?.filter(({ key }) => operations.some((each) => each.key === key))
        super._batch(operations, { expect: written })
      }
    },
  ],
  [
    'locks only the keys that exist',
    'racing',
    class extends Full {
      async _batch(operations, options) {
        this.compare(options.expect)
        await turn()
        super._batch(operations, { expect: options.expect?.filter(({ value }) => value) })
      }
    },
  ],
  [
    'keeps what it has read',
    'each sees',
    class extends Plain {
      kept = new Map()
      _get(key) {
        if (!this.kept.has(key)) this.kept.set(key, super._get(key))
        return this.kept.get(key)
      }
      _batch(operations) {
        this.kept.clear()
        super._batch(operations)
      }
    },
  ],
  [
    'has snapshots that are copied only at its own next write',
    'a snapshot',
    class extends Full {
      views = []
      _snapshot() {
        this.views.push(Object.assign(super._snapshot(), { map: this.map }))
        return this.views.at(-1)
      }
      _batch(operations, options) {
        for (const view of this.views.splice(0)) view.map = new Map(this.map)
        super._batch(operations, options)
      }
    },
  ],
  [
    'declares shared: false and has no lock',
    'a back end that is not shared',
    class extends Plain {
      constructor(place) {
        super(place, { shared: false })
      }
    },
  ],
])('a back end fails that %s', async (_fault, name, Broken) => {
  const { failed } = await outcomes(on(Broken), 'two instances')
  expect(failed).toEqual([expect.stringMatching(new RegExp(`^two instances: ${name}.*(: expected|must reject)`))])
})

describe('the case for backups', () => {
  test('fails a back end whose snapshots are live', async () => {
    class Live extends MapDatastore {
      _snapshot() {
        return { close() {} }
      }
    }
    expect((await outcomes({ create: () => new Live() }, 'backups')).failed).toEqual([
      expect.stringContaining('entries in the backup'),
    ])
  })

  test('fails a back end that shows a key which was not saved', async () => {
    class Keeping extends MapDatastore {
      _batch(operations) {
        super._batch(
          operations.map((each) =>
            each.key.startsWith('/.cairnstore') && each.type === 'delete'
              ? { type: 'put', key: '/left', value: new Uint8Array() }
              : each,
          ),
        )
      }
    }
    expect((await outcomes({ create: () => new Keeping() }, 'backups')).failed).toEqual([
      expect.stringContaining('restored store'),
    ])
  })

  test('is skipped where keys are too short for the marker', async () => {
    const { skipped } = await outcomes({ create: () => new MapDatastore({ maxKeyBytes: 16 }) }, 'backups')
    expect(skipped).toHaveLength(1)
  })
})
