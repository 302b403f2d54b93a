import { BaseDatastore, TransformingDatastore, WrappingDatastore } from 'cairnstore'
import { MemoryDatastore } from 'cairnstore/level'
import { expect, test } from 'vitest'
import { program } from '../../packages/cli/src/program.js'
import { released } from '../support/release.js'
import { breaksOf } from './release/listing.js'

const listing = released('api.txt').toString()

// These hooks may now give promises. The classes do not implement them, so that shows only to a subclass which calls
// one without defining it.
const WIDENED = ['NamespaceDatastore', 'TransformingDatastore'].flatMap((name) =>
  ['encodeValue', 'decodeValue'].map((hook) => `${name}.${hook} no longer suits its users`),
)

// The cache's stats have one more field, which shows only to code that makes such an object itself. The expiring
// store defines a hook that was optional, and any override of that still compiles.
const GROWN = ['CacheDatastore.stats', 'CacheStats', 'ExpiringDatastore._close'].map(
  (name) => `${name} no longer suits its implementers`,
)

test('every name and member of 0.1.0 is there, with a type that suits its callers and implementers', () => {
  expect(breaksOf(listing)).toEqual([...GROWN, ...WIDENED])
})

test('a listing that promised otherwise is found broken', () => {
  const otherwise = listing
    .replace('function clear(', 'function wipe(')
    .replace('function compareKeys(a: string,', 'function compareKeys(a: string | number,')
    .replace('interface CacheOptions {', 'interface CacheOptions {\n    maxKeys?: number;')
    .replace('    decode(bytes: Uint8Array): T;\n', '')
    .replace("'none' | 'deflate'", "'none'")
    .replace('    protected _has?(key: string, options: ReadOptions): Awaitable<boolean>;\n', '')
    .replace('constructor(child: Datastore, prefix: string)', 'constructor(child: Datastore)')
    .replace('finalize(watermark: number,', 'finalize(watermark: number | string,')
  expect(breaksOf(otherwise)).toEqual(
    expect.arrayContaining([
      expect.stringContaining("'wipe'"),
      'compareKeys no longer suits its users',
      'CacheOptions.maxKeys is gone',
      'Codec no longer suits its implementers',
      'Compression no longer suits its users',
      "BaseDatastore._has may collide with a subclass's own",
      'NamespaceDatastore is constructed otherwise',
      'JournalDatastore.finalize no longer suits its users',
    ]),
  )
})

// Declarations leave out what is internal, which a subclass would still collide with.
test('the base classes have no property that 0.1.0 left to subclasses', () => {
  const calls = 'batch close constructor delete get getMany has open put query queryKeys scan sync'.split(' ')
  const namesIn = (object) =>
    object === Object.prototype
      ? []
      : [...Object.getOwnPropertyNames(object), ...namesIn(Object.getPrototypeOf(object))]
  const added = (store) =>
    namesIn(store)
      .filter((name) => !calls.includes(name))
      .sort()
  expect(added(new BaseDatastore({ type: 'own' }))).toEqual(['traits'])
  for (const Wrapper of [WrappingDatastore, TransformingDatastore]) {
    expect(added(new Wrapper(new MemoryDatastore()))).toEqual(['child', 'children', 'traits'])
  }
})

test.each(Object.entries(JSON.parse(released('command.json').toString())))(
  'the verb %s takes what it did in 0.1.0, and needs no more',
  (name, then) => {
    const { options, registeredArguments } = program().commands.find((verb) => verb.name() === name)
    for (const { takesValue, short, long, defaultValue } of then.flags) {
      const flag = options.find((each) => each.long === long)
      expect(flag, long).toMatchObject({ required: takesValue, defaultValue, ...(short && { short }) })
    }
    const longsOf = (flags) => flags.filter(({ mandatory }) => mandatory).map(({ long }) => long)
    expect(longsOf(then.flags)).toEqual(expect.arrayContaining(longsOf(options)))
    expect(registeredArguments.length).toBeGreaterThanOrEqual(then.arguments.length)
    expect(registeredArguments.filter(({ required }, index) => required && !then.arguments[index])).toEqual([])
  },
)
