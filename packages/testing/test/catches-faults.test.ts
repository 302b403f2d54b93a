import { describe, expect, test } from 'vitest'
import { WrappingDatastore, compareKeys } from 'cairnstore'
import { conformanceCases } from 'cairnstore/testing'
import { ExpiringMapDatastore, MapDatastore } from '../../../test/conformance/map-datastore.js'

/** The names of the cases that fail. */
async function failures(subject, only = '') {
  const failed = []
  for (const each of conformanceCases({ scale: 0.1, ...subject })) {
    if (each.name.startsWith(only)) await each.run().catch(() => failed.push(each.name))
  }
  return failed
}

const create = () => new MapDatastore()
const turn = () => new Promise((resolve) => setImmediate(resolve))
const flip = (value) => value?.map((byte) => ~byte)

test('the stores that the others are broken from pass every case', async () => {
  expect(await failures({ create, wrap: (child) => new WrappingDatastore(child) })).toEqual([])
})

describe('a broken back end fails', () => {
  const broken = [
    [
      "sorts by JavaScript's <",
      'queries: keys are listed in UTF-8',
      class extends MapDatastore {
        sort = (keys) => keys.sort()
      },
    ],
    [
      'ignores reverse',
      'model:',
      class extends MapDatastore {
        _scan(range) {
          return super._scan({ ...range, reverse: false })
        }
      },
    ],
    [
      'includes its upper bound',
      'queries: bounds',
      class extends MapDatastore {
        _scan(range) {
          return super._scan({ ...range, lt: range.lt && `${range.lt}\0` })
        }
      },
    ],
    [
      'pages by position',
      'queries: a key that nobody touches',
      class extends MapDatastore {
        async *_scan({ reverse }) {
          for (let at = 0; at < this.map.size; at += 4) {
            const keys = [...this.map.keys()].sort(compareKeys)
            yield (reverse ? keys.reverse() : keys).slice(at, at + 4).map((key) => ({ key, value: this._get(key) }))
          }
        }
      },
    ],
    [
      'hands out its own buffers',
      'values: a caller may change',
      class extends MapDatastore {
        _get(key) {
          return this.map.get(key)
        }
      },
    ],
    [
      "keeps the caller's buffer",
      'values: a caller may reuse',
      class extends MapDatastore {
        put(key, value, options) {
          return super.put(key, value, options).then(() => void this.map.set(key, value))
        }
      },
    ],
    [
      'takes an empty value for none',
      'values: an empty value',
      class extends MapDatastore {
        _has(key) {
          return this.map.get(key)?.length > 0
        }
      },
    ],
    [
      'folds case',
      'keys: dots',
      class extends MapDatastore {
        _get(key) {
          return super._get(key.toLowerCase())
        }
        _batch(operations) {
          super._batch(operations.map((each) => ({ ...each, key: each.key.toLowerCase() })))
        }
      },
    ],
    [
      'cuts long keys short',
      'keys: the longest',
      class extends MapDatastore {
        _batch(operations) {
          super._batch(operations.map((each) => ({ ...each, key: each.key.slice(0, 255) })))
        }
      },
    ],
    [
      'does deletes after puts',
      'batches: operations apply in order',
      class extends MapDatastore {
        _batch(operations) {
          super._batch(operations.toSorted((a, b) => b.type.localeCompare(a.type)))
        }
      },
    ],
    [
      'applies half of an atomic batch',
      'batches: an atomic batch that is aborted',
      class extends MapDatastore {
        async _batch(operations, { signal }) {
          for (const operation of operations) {
            await turn()
            signal?.throwIfAborted()
            super._batch([operation])
          }
        }
      },
    ],
    [
      'drops the end of a large batch',
      'batches: a large batch',
      class extends MapDatastore {
        _batch(operations) {
          super._batch(operations.slice(0, 100))
        }
      },
    ],
    [
      'drops a live key in gc',
      'jobs: on a healthy store',
      class extends MapDatastore {
        async gc() {
          this.map.delete([...this.map.keys()].at(-2))
        }
      },
    ],
    [
      'loses the writes made during an online gc',
      'jobs: they run beside traffic',
      class extends MapDatastore {
        online = ['gc']
        async gc() {
          const copy = new Map(this.map)
          for (let step = 0; step < 10; step++) await turn()
          this.map = copy
        }
      },
    ],
    [
      'fails its own scrub, which the clean-up runs',
      'keys: a leading slash',
      class extends MapDatastore {
        async scrub() {
          return { findings: [{ message: 'damage', repaired: false }] }
        }
      },
    ],
    [
      'has snapshots that are live',
      'snapshots: every way to read',
      class extends MapDatastore {
        _snapshot() {
          return { close() {} }
        }
      },
    ],
    [
      'claims to be durable and is not',
      'lifecycle: a new instance',
      class extends MapDatastore {
        constructor() {
          super({ durable: true })
        }
        _sync() {}
      },
    ],
  ]

  test.each(broken)('that %s', async (_fault, name, Broken) => {
    expect(await failures({ create: () => new Broken() }, name)).toHaveLength(1)
  })
})

describe('a broken wrapper fails', () => {
  /** Maps values on every path, by hand. */
  class Flipping extends WrappingDatastore {
    get(key, options) {
      return super.get(key, options).then(flip)
    }
    getMany(keys, options) {
      return super.getMany(keys, options).then((values) => values.map(flip))
    }
    put(key, value, options) {
      return super.put(key, flip(value), options)
    }
    batch(operations, options) {
      return super.batch(
        operations.map((each) => ({ ...each, value: flip(each.value) })),
        options,
      )
    }
    async *scan(range, options) {
      for await (const chunk of super.scan(range, options))
        yield chunk.map(({ key, value }) => ({ key, value: flip(value) }))
    }
  }
  const EVERY_WAY = 'values: every way to write'

  test.each(['get', 'getMany', 'put', 'batch', 'scan'])('that maps values and forgets %s', async (method) => {
    const wrap = (child) => Object.assign(new Flipping(child), { [method]: WrappingDatastore.prototype[method] })
    expect(await failures({ create, wrap: (child) => new Flipping(child) }, EVERY_WAY)).toEqual([])
    expect(await failures({ create, wrap }, EVERY_WAY)).toHaveLength(1)
  })

  test('that maps values and forgets expect', async () => {
    expect(await failures({ create, wrap: (child) => new Flipping(child) }, 'expect: a batch')).toHaveLength(1)
  })

  class Suffixing extends WrappingDatastore {
    get(key, options) {
      return super.get(`${key}!`, options)
    }
    has(key, options) {
      return super.has(`${key}!`, options)
    }
    getMany(keys, options) {
      return super.getMany(
        keys.map((key) => `${key}!`),
        options,
      )
    }
    put(key, value, options) {
      return super.put(`${key}!`, value, options)
    }
    delete(key, options) {
      return super.delete(`${key}!`, options)
    }
    batch(operations, options) {
      return super.batch(
        operations.map((each) => ({ ...each, key: `${each.key}!` })),
        options,
      )
    }
    async *scan({ gte = '/', lt = '0' }, options) {
      for await (const chunk of super.scan({}, options)) {
        yield chunk
          .map(({ key, value }) => ({ key: key.slice(0, -1), value }))
          .filter(({ key }) => key >= gte && key < lt)
      }
    }
  }

  test.each(['get', 'has', 'getMany', 'put', 'delete', 'batch', 'scan'])(
    'that maps keys and forgets %s',
    async (method) => {
      const wrap = (child) => Object.assign(new Suffixing(child), { [method]: WrappingDatastore.prototype[method] })
      expect(await failures({ create, wrap: (child) => new Suffixing(child) }, EVERY_WAY)).toEqual([])
      expect(await failures({ create, wrap }, EVERY_WAY)).toHaveLength(1)
    },
  )

  test('that maps keys and forgets findings', async () => {
    expect(await failures({ create, wrap: (child) => new Suffixing(child) }, 'wrapper: keys in findings')).toHaveLength(
      1,
    )
  })

  const ARGUMENTS_BEFORE_OPTIONS = { get: 1, getMany: 1, has: 1, scan: 1, put: 2, delete: 1, batch: 1, sync: 0 }

  test.each(Object.entries(ARGUMENTS_BEFORE_OPTIONS))(
    'whose %s passes on only the options it knows',
    async (method, count) => {
      class Dropping extends WrappingDatastore {
        [method](...given) {
          const { signal, sync, atomic } = given[count] ?? {}
          return super[method](...given.slice(0, count), { signal, sync, atomic })
        }
      }
      expect(await failures({ create, wrap: (child) => new Dropping(child) }, 'wrapper: every call')).toHaveLength(1)
    },
  )

  const broken = [
    [
      'awaits before it calls super',
      'call order: calls on one key',
      class extends WrappingDatastore {
        async put(key, value, options) {
          await turn()
          return super.put(key, value, options)
        }
      },
    ],
    [
      'splits an atomic batch',
      'wrapper: an atomic batch',
      class extends WrappingDatastore {
        async batch(operations, options) {
          await Promise.all(operations.map((operation) => super.batch([operation], options)))
        }
      },
    ],
    [
      "swallows its child's errors",
      'wrapper: a write that the child fails',
      class extends WrappingDatastore {
        put(key, value, options) {
          return super.put(key, value, options).catch(() => {})
        }
      },
    ],
    [
      'swallows sync',
      'wrapper: sync',
      class extends WrappingDatastore {
        async sync() {}
      },
    ],
    [
      'answers snapshot reads from what it keeps',
      'snapshots: every way to read',
      class extends WrappingDatastore {
        kept = new Map()
        async get(key, options) {
          if (!this.kept.has(key)) this.kept.set(key, await super.get(key, options))
          return this.kept.get(key)
        }
      },
    ],
    [
      'ends a scan quietly when it is closed',
      'lifecycle: a scan cut by close',
      class extends WrappingDatastore {
        async *scan(range, options) {
          try {
            yield* super.scan(range, options)
          } catch {
            return
          }
        }
      },
    ],
  ]

  test.each(broken)('that %s', async (_fault, name, Broken) => {
    expect(await failures({ create, wrap: (child) => new Broken(child) }, name)).toHaveLength(1)
  })
})

describe('a back end with expiry, a gc or two tiers', () => {
  /** Its gc, which runs beside traffic, deletes the expired keys and writes the others anew. */
  class Collecting extends ExpiringMapDatastore {
    online = ['gc']
    async gc() {
      for (const key of [...this.map.keys()]) await this.collect(key)
    }
    async collect(key) {
      await turn()
      if (!this.entry(key)) this.map.delete(key)
    }
  }

  /** Its gc moves every key to a second map. */
  class Tiered extends MapDatastore {
    cold = new Map()
    async gc() {
      for (const [key, value] of this.map) this.cold.set(key, value)
      this.map.clear()
    }
    _get(key) {
      return super._get(key) ?? this.cold.get(key)?.slice()
    }
    _batch(operations) {
      for (const { type, key } of operations) if (type === 'delete') this.deleteCold(key)
      super._batch(operations)
    }
    deleteCold(key) {
      this.cold.delete(key)
    }
    async *_scan(range) {
      const both = Object.assign(new MapDatastore(), { map: new Map([...this.cold, ...this.map]) })
      for await (const chunk of both._scan(range)) yield chunk.filter(({ key }) => this._get(key))
    }
  }

  test.each([Collecting, Tiered])('passes while it is sound (%#)', async (Sound) => {
    for (const topic of ['deadlines', 'jobs']) expect(await failures({ create: () => new Sound() }, topic)).toEqual([])
  })

  test.each([
    [
      'never reports a deadline',
      'deadlines: an entry has the deadline',
      class extends Collecting {
        entry(key, options) {
          const entry = super.entry(key, options)
          return entry && { key, value: entry.value }
        }
      },
    ],
    [
      'keeps the old deadline in a plain put',
      'deadlines: a put takes the place',
      class extends Collecting {
        _batch(operations) {
          const keeping = (each) =>
            each.expiresAt < Infinity ? each : { ...each, expiresAt: this.entry(each.key)?.expiresAt ?? Infinity }
          super._batch(operations.map(keeping))
        }
      },
    ],
    [
      'loses a key from a snapshot when it expires',
      'deadlines: a snapshot keeps',
      class extends Collecting {
        _snapshot() {
          return { ...super._snapshot(), takenAt: undefined }
        }
      },
    ],
    [
      'moves the key that is being written',
      'jobs: they spare the very keys',
      class extends Collecting {
        async collect(key) {
          const value = this.map.get(key)
          await turn()
          if (this.map.has(key)) this.map.set(key, value)
        }
      },
    ],
    [
      'deletes the key that is being written',
      'jobs: they spare the very keys',
      class extends Collecting {
        async collect(key) {
          const hasExpired = !this.entry(key)
          await turn()
          if (hasExpired) this.map.delete(key)
        }
      },
    ],
    [
      'forgets the second copy in a delete',
      'jobs: a delete takes every copy',
      class extends Tiered {
        deleteCold(key) {
          if (!this.map.has(key)) this.cold.delete(key)
        }
      },
    ],
  ])('fails if it %s', async (_fault, name, Broken) => {
    expect(await failures({ create: () => new Broken() }, name)).toHaveLength(1)
  })
})

test('a failure names its usual cause', async () => {
  class Late extends WrappingDatastore {
    async put(key, value, options) {
      await turn()
      return super.put(key, value, options)
    }
  }
  const each = conformanceCases({ create, wrap: (child) => new Late(child) }).find(({ name }) =>
    name.includes('take effect in call order'),
  )
  await expect(each.run()).rejects.toThrow('The usual cause: An override awaits something before it calls super.')
})
