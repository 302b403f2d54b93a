// A chain whose every block changes the whole store, so that any mix of two blocks shows.
import assert from 'node:assert/strict'

const STATE_KEYS = 12
/** Large enough that a rollback of ten blocks takes several batches. */
const VALUE_BYTES = 40_000

const stateOf = (hash, index) => Buffer.alloc(index % 2 ? VALUE_BYTES * 2 : 100, `${hash}.${index} `)

export function applyBlock({ number, hash, parentHash }, tx) {
  for (let index = 0; index < STATE_KEYS; index++) tx.put(`/state/${index}`, stateOf(hash, index))
  tx.put(`/blocks/${number}`, Buffer.from(`${parentHash} ${hash}`))
  tx.put(`/tip/${number}`, Buffer.from(hash))
  tx.delete(`/tip/${number - 1}`)
}

export async function dataOf(store) {
  const entries = await store.query({ filter: ({ key }) => !key.startsWith('/.cairnstore/') }).toArray()
  return new Map(entries.map(({ key, value }) => [key, Buffer.from(value).toString()]))
}

/** Throws unless the data is exactly that after the head's block. */
export function assertWhole(data, { watermark, id }) {
  const expected = new Map()
  if (watermark >= 0) {
    for (let index = 0; index < STATE_KEYS; index++) expected.set(`/state/${index}`, stateOf(id, index).toString())
    expected.set(`/tip/${watermark}`, id)
  }
  for (let number = watermark, hash = id; number >= 0; number--) {
    const [parent] = (data.get(`/blocks/${number}`) ?? '').split(' ')
    expected.set(`/blocks/${number}`, `${parent} ${hash}`)
    hash = parent
  }
  assertSame(data, expected, `the store is not at block ${watermark}`)
}

export function assertSame(actual, expected, problem) {
  const keys = [...new Set([...actual.keys(), ...expected.keys()])]
  const differing = keys.filter((key) => actual.get(key) !== expected.get(key))
  assert.ok(differing.length === 0, `${problem}: ${differing.slice(0, 10).join(', ')} differ`)
}
