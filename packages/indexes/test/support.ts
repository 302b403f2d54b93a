import { json, typed } from 'cairnstore'
import { IndexingDatastore, lookup } from 'cairnstore/indexes'
import { MemoryDatastore } from 'cairnstore/level'
import { onTestFinished } from 'vitest'

export const byEmail = { prefix: '/users', codec: 'json', fields: ['email'], unique: true }
export const byCity = { prefix: '/users', codec: 'json', fields: ['address.city', 'age'] }
export const byTag = { prefix: '/users', codec: 'json', fields: ['tags'] }

export const put = (key, value, more = {}) => ({ type: 'put', key, value: json.encode(value), ...more })
export const remove = (key) => ({ type: 'delete', key })
export const failure = (call) =>
  call.then(
    () => Promise.reject(new Error('It did not fail.')),
    (error) => error,
  )

export function closing(store) {
  onTestFinished(() => store.close())
  return store
}

/** A child that stays open, and so keeps its data, while wrappers come and go. */
export async function childWith(records = {}) {
  const child = closing(new MemoryDatastore())
  await child.open()
  await child.batch(Object.entries(records).map(([key, value]) => put(key, value)))
  return child
}

export async function indexed(indexes = { byEmail, byCity, byTag }, given?) {
  const child = given ?? (await childWith())
  const store = closing(new IndexingDatastore(child, indexes))
  await store.open()
  return { child, store, users: typed(store, json) }
}

export const found = async (store, index, query?) => (await lookup(store, index, query).toArray()).map(({ key }) => key)

/** The stored entries of all indexes. */
export const entriesIn = (child) =>
  child.queryKeys({ prefix: '/.cairnstore/indexes', filter: ({ key }) => key.split('/').length > 4 }).toArray()

/** `count` users in one city, whose keys sort as their ages. */
export const crowd = (count) =>
  Object.fromEntries(
    Array.from({ length: count }, (_, age) => [
      `/users/${String(age).padStart(5, '0')}`,
      { email: `u${age}@example.org`, address: { city: 'Oslo' }, age },
    ]),
  )
