import { BaseDatastore, ChecksumDatastore, type Datastore, ExpiringDatastore } from '#core'
import { DEFAULT_LIMITS, RECORDS_PREFIX, declarationsOf } from '#kit'
import { ensure, refuses, same, show, succeedsUnless } from '../assertions.js'
import { bytes, holds, keyReads, keyWrites, put, reads, remove, sorted } from '../data.js'
import type { Check } from '../trial.js'

/** Keys that a file system, a URL, SQL or a careless comparison would merge or mangle. */
const AWKWARD_KEYS = [
  ...['/foo', '/foo/bar', '/FOO', '/Foo', '/foo.data', '/foo.', '/foo ', '/ foo', '/CON', '/.hidden'],
  ...['//foo', '/foo//bar', '/foo/./bar', '/foo/../bar', '/bar', '/.', '/..', '/../out', '/foo\\bar'],
  ...['/\0', '/foo\0', '/foo\0bar', '/foo\n', '/\x7f', '/%2F', '/%', '/_', '/a+b', '/a b', '/?#&', '/*', `/'";--`],
  ...['/\u00e9', '/e\u0301', '/日本', '/😀', '/\ufeff', '/\ufffd', '/\uffff', '/\u{10ffff}', '/__proto__', '/1', '/01'],
]

const INVALID_KEYS = ['', '/', '///', '/\ud800', '/a\udc00b', 7, null, undefined, bytes('/a')] as string[]

export const keyChecks: Check[] = [
  {
    name: 'a leading slash is added and trailing ones are dropped',
    async run({ store }) {
      await store.put('a/b', bytes('1'))
      await store.batch([put('c//', '2'), put('/d/', '3'), put('/e', '4')])
      await store.delete('d')
      await store.batch([remove('e/')])
      same(await store.queryKeys().toArray(), ['/a/b', '/c'], 'The keys')
      same(await store.getMany(['/a/b/', 'c']), [bytes('1'), bytes('2')], 'getMany by other spellings')
      same(await store.has('a/b//'), true, 'has by another spelling')
      same(await store.get('/a/b'), bytes('1'), 'get')
      await store.put('/a/b/', bytes('5'))
      same(await store.get('/a/b'), bytes('5'), 'get after a put by another spelling')
      same(await store.get('a/b'), bytes('5'), 'get by another spelling')
    },
  },
  {
    name: 'dots, double slashes, case, NUL and Unicode are kept',
    fits: 'any store',
    async run(trial) {
      const entries = await trial.fill(AWKWARD_KEYS)
      await holds(trial.store, entries, 'after putting awkward keys')
      for (const { key, value } of entries) same(await trial.store.get(key), value, `get of ${show(key)}`)
      await trial.writer.delete('/foo')
      await holds(trial.store, entries.slice(1), 'after deleting "/foo"')
    },
  },
  {
    name: 'an invalid key is InvalidKeyError',
    fits: 'any store',
    async run({ store, readOnly }) {
      for (const key of INVALID_KEYS) {
        for (const [name, call] of [...keyReads(store, key), ...(readOnly ? [] : keyWrites(store, key))]) {
          await refuses(call, 'ERR_INVALID_KEY', `${name} of ${show(key)}`)
        }
      }
      await holds(store, [], 'after refused calls')
    },
  },
  {
    name: 'the longest keys are kept whole, and a longer one is LimitError',
    async run({ store, stack }) {
      const { maxKeyBytes } = store.traits
      const longest = ['B', 'C'].map((last) => `/${last.padStart(maxKeyBytes - 1, 'A')}`)
      const stored = []
      for (const [index, key] of longest.entries()) {
        const write = store.put(key, bytes(`long ${index}`))
        // What a wrapper makes of a key may be more than its back end can name.
        if (stack.length === 1) await write
        if (await succeedsUnless('ERR_LIMIT', write)) stored.push({ key, value: bytes(`long ${index}`) })
      }
      for (const { key, value } of stored) await reads(store, key, value, 'at the limit')

      // A stack may take more than it promises for every key, but never more than any store does.
      const limit = stack.length === 1 ? maxKeyBytes : DEFAULT_LIMITS.maxKeyBytes
      for (const key of [`/${'A'.repeat(limit)}`, `/${'日'.repeat(Math.ceil(limit / 3))}`]) {
        for (const [name, call] of [...keyReads(store, key), ...keyWrites(store, key)]) {
          await refuses(call, 'ERR_LIMIT', `${name} of a key over ${limit} bytes`)
        }
      }
      await holds(store, stored, 'after refused calls')
    },
  },
  {
    name: `records under ${RECORDS_PREFIX}/ are hidden, and the app's own keys there are listed`,
    async run(trial) {
      const { store } = trial
      const entries = await trial.fill(['/-', '/.cairnstored', '/a'])
      const own = { key: `${RECORDS_PREFIX}/suite`, value: bytes('mine') }
      if (await succeedsUnless('ERR_INVALID_KEY', store.put(own.key, own.value))) entries.push(own)
      await holds(store, entries, 'around the records')
      same(await store.query({ limit: 3 }).toArray(), sorted(entries).slice(0, 3), 'A limit that spans the records')
      if (trial.child === store) return
      for (const key of await trial.child.queryKeys({ prefix: RECORDS_PREFIX }).toArray()) {
        if (key === own.key) continue
        ensure(!(await store.has(key)), `The wrapper's record ${show(key)} must be hidden from has.`)
        same(await store.get(key), undefined, `get of the wrapper's record ${show(key)}`)
      }
    },
  },
  {
    name: 'the layout record that a wrapper above leaves is hidden, and refuses another wrapper',
    needs: (trial) => (keepsLayout(trial.store) ? undefined : 'the store keeps no layout record'),
    async run(trial) {
      const { store } = trial
      await store.open()
      const [first, second] = [new ChecksumDatastore(store), new ExpiringDatastore(store)]
      try {
        await first.put('/a', bytes('mine'))
        await holds(first, [{ key: '/a', value: bytes('mine') }], 'beneath a wrapper')
        ensure(!(await succeedsUnless('ERR_LAYOUT', second.open())), 'Another wrapper must be refused.')
        await first.delete('/a')
      } finally {
        await Promise.all([first.close(), second.close()])
      }
    },
  },
]

/** Only a back end is tried, since a wrapper may not take every other above it. */
function keepsLayout(store: Datastore): boolean {
  return store instanceof BaseDatastore && !declarationsOf(store).foreign && store.traits.maxKeyBytes >= 64
}
