import { WrappingDatastore, json, scrub } from 'cairnstore'
import { IndexingDatastore, lookup, total } from 'cairnstore/indexes'
import { MemoryDatastore } from 'cairnstore/level'
import { expect, test } from 'vitest'

const COUNT = 600
const on = (field, more = {}) => ({ prefix: '/users', codec: 'json', fields: [field], ...more })

class Counting extends WrappingDatastore {
  listed = 0
  failsAfter = Infinity

  async *scan(range, options) {
    for await (const chunk of super.scan(range, options)) {
      this.listed += chunk.filter(({ key }) => key.startsWith('/users/')).length
      if (this.listed > this.failsAfter) throw new Error('The disk is away.')
      yield chunk
    }
  }
}

async function users(recordOf = (id) => ({ id, team: id % 3 })) {
  const child = new Counting(new MemoryDatastore())
  await child.batch(
    Array.from({ length: COUNT }, (_, id) => ({
      type: 'put',
      key: `/users/${1000 + id}`,
      value: json.encode(recordOf(id)),
    })),
  )
  return child
}

const found = async (store, name) => (await lookup(store, name).toArray()).length

test('indexes of the same records are built in one sweep', async () => {
  const child = await users()
  const store = new IndexingDatastore(child, {
    byId: on('id', { unique: true }),
    byTeam: on('team', { totals: ['id'] }),
  })
  await store.open()
  expect([child.listed, await found(store, 'byId'), await found(store, 'byTeam')]).toEqual([COUNT, COUNT, COUNT])
  expect(await total(store, 'byTeam')).toEqual({ count: COUNT, sums: { id: (COUNT * (COUNT - 1)) / 2 } })
  expect((await scrub(store)).findings).toEqual([])
})

test('one that is half built shares no sweep with a new one', async () => {
  const child = await users()
  await child.open()
  child.failsAfter = COUNT / 2
  const first = new IndexingDatastore(child, { a: on('id') })
  await expect(found(first, 'a')).rejects.toThrow('The disk is away.')
  await first.close()
  child.failsAfter = Infinity
  const store = new IndexingDatastore(child, { a: on('id'), b: on('team') })
  expect([await found(store, 'a'), await found(store, 'b')]).toEqual([COUNT, COUNT])
})

test('a record that does not fit one of them holds back just that one', async () => {
  const store = new IndexingDatastore(await users((id) => ({ id, team: id === 7 ? {} : 1 })), {
    a: on('id'),
    b: on('team'),
    c: on('id', { unique: true }),
  })
  expect([await found(store, 'a'), await found(store, 'c')]).toEqual([COUNT, COUNT])
  await expect(found(store, 'b')).rejects.toThrow('"/users/1007"')
})
