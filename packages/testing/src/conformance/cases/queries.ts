import type { Query } from '#core'
import { ensure, refuses, refusesNaming, same, show } from '../assertions.js'
import { bytes, flatten, numberedKeys, put, remove, sorted } from '../data.js'
import { needsBaseClass } from '../needs.js'
import type { Check, Trial } from '../trial.js'

async function lists({ store }: Trial, query: Query, keys: readonly string[]): Promise<void> {
  same(await store.queryKeys(query).toArray(), keys, `queryKeys(${show(query)})`)
  const entries = await store.query(query).toArray()
  same(
    entries,
    keys.map((key) => ({ key, value: bytes(`value of ${key}`) })),
    `query(${show(query)})`,
  )
}

export const queryChecks: Check[] = [
  {
    name: 'keys are listed in UTF-8 byte order, forwards and in reverse',
    fits: 'any store',
    async run(trial) {
      const inOrder = [
        ...['/10', '/9', '/B', '/a', '/a\0', '/a b', '/a-b', '/a.b', '/a/b', '/a/é', '/a/日', '/a/～', '/a/😀'],
        ...['/a0', '/ab', '/b', '/～', '/😀'],
      ]
      await trial.fill([...inOrder.filter((_, i) => i % 2), ...inOrder.filter((_, i) => i % 2 === 0).reverse()])
      await lists(trial, {}, inOrder)
      await lists(trial, { reverse: true }, inOrder.toReversed())
      await lists(trial, { gt: '/a/日', lt: '/a0' }, ['/a/～', '/a/😀'])
      await lists(trial, { prefix: '/a', lt: '/a/😀', reverse: true, limit: 2 }, ['/a/～', '/a/日'])
    },
  },
  {
    name: 'a prefix selects whole segments beneath it',
    fits: 'any store',
    async run(trial) {
      const all = ['/f%/x', '/f_o/x', '/foo', '/foo.x', '/foo//b', '/foo/a', '/foo/a/b', '/foo/😀', '/foo0', '/foobar']
      await trial.fill(all)
      for (const prefix of ['/foo', 'foo', '/foo/']) await lists(trial, { prefix }, all.slice(4, 8))
      for (const prefix of ['/', '']) await lists(trial, { prefix }, all)
      await lists(trial, { prefix: '/foo/a' }, ['/foo/a/b'])
      await lists(trial, { prefix: '/f%' }, ['/f%/x'])
      await lists(trial, { prefix: '/f_o' }, ['/f_o/x'])
      for (const prefix of ['/fo', '/FOO', '/foobar', '/none']) await lists(trial, { prefix }, [])
    },
  },
  {
    name: 'bounds are plain strings, compared as given',
    fits: 'any store',
    async run(trial) {
      const all = ['/a', '/a/x', '/b', '/b\0', '/c']
      await trial.fill(all)
      const cases: [Query, string[]][] = [
        [{ gte: '/b' }, all.slice(2)],
        [{ gt: '/b' }, all.slice(3)],
        [{ lt: '/b' }, all.slice(0, 2)],
        [{ lte: '/b' }, all.slice(0, 3)],
        [{ gte: '/a/', lt: '/bb' }, all.slice(1, 4)],
        [{ gt: '/a', gte: '/b', lt: '/c', lte: '/c' }, all.slice(2, 4)],
        [{ gte: '', lt: 'a' }, all],
        [{ gte: '/', lt: '/\u{10ffff}' }, all],
        [{ gte: 'a' }, []],
        [{ lt: '' }, []],
        [{ gte: '/b', lt: '/b' }, []],
        [{ gte: '/c', lt: '/a' }, []],
        [{ prefix: '/a', gte: '/b' }, []],
        [{ gte: `/b${'z'.repeat(5000)}` }, ['/c']],
      ]
      for (const [query, keys] of cases) {
        await lists(trial, query, keys)
        await lists(trial, { ...query, reverse: true }, keys.toReversed())
      }
    },
  },
  {
    name: 'steps apply in order: range, filter, offset, limit',
    fits: 'any store',
    async run(trial) {
      await trial.fill(['/1', '/2', '/3', '/4', '/5', '/6', '/7', '/8', '/9'])
      const filter: Query['filter'] = ({ value }) => (value.at(-1) ?? 0) % 2 === 1
      await lists(trial, { gt: '/1', filter, offset: 1, limit: 2 }, ['/5', '/7'])
      await lists(trial, { reverse: true, filter, offset: 1, limit: 2 }, ['/7', '/5'])
      await lists(trial, { filter: ({ key }) => key === '/9', limit: 1 }, ['/9'])
      await lists(trial, { offset: 7, limit: 5 }, ['/8', '/9'])
      await lists(trial, { offset: 9 }, [])
      await lists(trial, { limit: 0 }, [])
    },
  },
  {
    name: 'a long scan is complete in any direction, order and limit',
    fits: 'any store',
    async run(trial) {
      const { store } = trial
      const keys = numberedKeys(trial.count(1200))
      const entries = await trial.fill(keys)
      const inner = { gte: keys[1], lt: keys.at(-1) }
      const limit = keys.length - 3
      same(await flatten(store.scan({ ...inner, reverse: true })), entries.slice(1, -1).reverse(), 'A reverse scan')
      same(await flatten(store.scan({ limit })), entries.slice(0, limit), 'A scan with a limit')
      same(await flatten(store.scan({ limit: 0 })), [], 'A scan with a limit of 0')
      same(sorted(await flatten(store.scan({ ...inner, ordered: false }))), entries.slice(1, -1), 'An unordered scan')
      const some = await store.queryKeys({ ordered: false, limit }).toArray()
      same([some.length, new Set(some).size], [limit, limit], 'The keys, and distinct keys, within an unordered limit')
      const listed = []
      for await (const key of store.queryKeys()) listed.push(key)
      same(listed, keys, 'The keys, one at a time')
    },
  },
  {
    name: 'a scan starts at its first next(), and results can be listed again',
    fits: 'any store',
    async run(trial) {
      await trial.fill(['/a'])
      const chunks = trial.store.scan({})
      const results = trial.store.queryKeys()
      const early = results[Symbol.asyncIterator]()
      await trial.writer.batch([remove('/a'), put('/b', 'late')])
      same(await flatten(chunks), [{ key: '/b', value: bytes('late') }], 'A scan made before a write and read after it')
      same(await early.next(), { value: '/b' }, 'The first key of a query made before a write')
      await early.return?.()
      await trial.writer.put('/c', bytes('later'))
      same(await results.toArray(), ['/b', '/c'], 'The same results, listed again')
    },
  },
  {
    name: 'a key that nobody touches appears exactly once, whatever is written meanwhile',
    fits: 'any store',
    async run(trial) {
      const { store, writer, random } = trial
      const keys = numberedKeys(trial.count(600))
      await trial.fill(keys)
      const quiet = keys.filter((_, index) => index % 2 === 0)
      const busy = keys.filter((_, index) => index % 2 === 1)
      const isQuiet = new Set(quiet)
      const stride = Math.ceil(keys.length / 8)
      for (const query of [{}, { reverse: true }, { ordered: false }] as Query[]) {
        const seen: string[] = []
        for await (const { key } of store.query(query)) {
          if (seen.push(key) % stride !== 1) continue
          const behind = isQuiet.has(key) ? [] : [remove(key)]
          const anywhere = [
            remove(random.pick(busy)),
            put(random.pick(busy), 'new'),
            put(`${random.pick(keys)}+`, 'new'),
          ]
          await writer.batch([...behind, ...anywhere])
        }
        const untouched = seen.filter((key) => isQuiet.has(key))
        if (query.ordered === false) untouched.sort()
        same(untouched, query.reverse ? quiet.toReversed() : quiet, `The untouched keys in query(${show(query)})`)
      }
    },
  },
  {
    name: 'queries may be left early, and may run side by side',
    fits: 'any store',
    async run(trial) {
      const { store } = trial
      const entries = await trial.fill(numberedKeys(5))
      for (let round = 0; round < trial.count(100); round++) {
        for await (const entry of store.query()) {
          same(entry, entries[0], 'The first entry')
          break
        }
      }
      const all = await Promise.all(Array.from({ length: 12 }, () => store.query().toArray()))
      for (const listed of all) same(listed, entries, 'One of several queries at once')
      const thrown = new Error('from the filter')
      const filter = (): never => {
        throw thrown
      }
      const outcome = await Promise.allSettled([store.query({ filter }).toArray()])
      ensure(
        outcome[0].status === 'rejected' && outcome[0].reason === thrown,
        "A filter's error must reach the caller.",
      )
    },
  },
  {
    name: 'a malformed query is InvalidArgumentError',
    fits: 'any store',
    async run({ store }) {
      const queries = [
        { limit: -1 },
        { limit: 1.5 },
        { offset: '1' },
        { gte: 1 },
        { filter: 'x' },
        { reverse: 1 },
        '/a',
      ]
      for (const query of queries as Query[]) {
        await refuses(() => store.query(query).toArray(), 'ERR_INVALID_ARGUMENT', `query(${show(query)})`)
      }
    },
  },
  {
    name: 'a field that a query or a range does not have is refused by name',
    fits: 'any store',
    needs: needsBaseClass,
    async run({ store }) {
      for (const name of ['start', 'prefx']) {
        const query = { [name]: '/a' }
        await refusesNaming(() => store.query(query).toArray(), name, `query(${show(query)})`)
        await refusesNaming(() => store.queryKeys(query).toArray(), name, `queryKeys(${show(query)})`)
      }
      for (const name of ['prefix', 'gt', 'lte']) {
        const range = { [name]: '/a' }
        await refusesNaming(() => flatten(store.scan(range)), name, `scan(${show(range)})`)
      }
    },
  },
]
