import { json, transaction, typed } from 'cairnstore'
import { cbor } from 'cairnstore/cbor'
import { IndexingDatastore, lookup } from 'cairnstore/indexes'
import { MemoryDatastore } from 'cairnstore/level'
import * as v from 'valibot'
import { describe, expect, test } from 'vitest'
import { z } from 'zod'
import { contents } from '../../../test/support/values.js'

const refusal = (code, words) => ({ code, key: '/a', message: expect.stringContaining(words) })

describe.each([
  ['zod', z.object({ name: z.string().trim(), pets: z.array(z.object({ age: z.int().min(0) })).default([]) })],
  [
    'valibot',
    v.object({
      name: v.pipe(v.string(), v.trim()),
      pets: v.optional(v.array(v.object({ age: v.pipe(v.number(), v.minValue(0)) })), []),
    }),
  ],
])('a schema of %s', (_name, User) => {
  test('has its output stored, where an index finds it', async () => {
    const store = new IndexingDatastore(new MemoryDatastore(), {
      byName: { prefix: '/', codec: 'json', fields: ['name'] },
    })
    const users = typed(store, User)
    await users.put('/a', { name: ' Ada ', password: 'not for the store' })
    expect(await contents(store)).toEqual({ '/a': '{"name":"Ada","pets":[]}' })
    expect(await lookup(users, 'byName', { equals: ['Ada'] }).toArray()).toEqual([
      { key: '/a', value: { name: 'Ada', pets: [] } },
    ])
  })

  test('refuses a value that does not fit, in any kind of write', async () => {
    const users = typed(new MemoryDatastore(), User)
    const value = { name: 'Ada', pets: [{ age: -1 }] }
    const writes = [
      users.put('/a', value),
      users.batch([{ type: 'put', key: '/a', value }]),
      users.transaction((tx) => tx.put('/a', value)),
      transaction(users.store, (tx) => tx.as(User).put('/a', value)),
    ]
    for (const { reason } of await Promise.allSettled(writes)) {
      expect(reason).toMatchObject(refusal('ERR_INVALID_ARGUMENT', 'its field "pets.0.age" does not fit the schema'))
      expect(reason.cause.issues).toHaveLength(1)
    }
    expect(await contents(users.store)).toEqual({})
  })

  test('checks what is read, and fills in its defaults', async () => {
    const users = typed(new MemoryDatastore(), User)
    await users.store.put('/a', json.encode({ name: 5 }))
    await users.store.put('/b', json.encode({ name: 'Bob' }))
    await expect(users.get('/a')).rejects.toMatchObject(refusal('ERR_CORRUPT', 'its field "name"'))
    expect(await users.get('/b')).toEqual({ name: 'Bob', pets: [] })
  })
})

test.each([
  ['a Date in JSON', z.date(), new Date(0), 'give cbor as the codec'],
  ['a transform to another type', z.string().transform(Number), '5', 'would not be read back'],
  ['a transform that would apply twice', z.number().transform((n) => 2 * n), 1, 'changes it again at each read'],
  ['an asynchronous check', z.string().refine(async () => true), 'x', 'its schema is asynchronous'],
])('%s is refused, and nothing is written', async (_name, schema, value, words) => {
  const store = new MemoryDatastore()
  await expect(typed(store, schema).put('/a', value)).rejects.toMatchObject(refusal('ERR_INVALID_ARGUMENT', words))
  expect(await store.has('/a')).toBe(false)
})

test.each([
  [z.date(), cbor],
  [z.coerce.date(), undefined],
])('a Date comes back through cbor, or a schema that converts it (%#)', async (schema, format) => {
  const dates = typed(new MemoryDatastore(), schema, format)
  await dates.put('/a', new Date(5))
  expect([await dates.get('/a'), await dates.transaction((tx) => tx.as(schema, format).get('/a'))]).toEqual([
    new Date(5),
    new Date(5),
  ])
})

test('a schema may be a function, and only a schema takes a second codec', async () => {
  const schema = Object.assign(() => {}, { '~standard': z.string()['~standard'] })
  const names = typed(new MemoryDatastore(), schema)
  await names.put('/a', 'Ada')
  expect(await names.get('/a')).toBe('Ada')
  expect(() => typed(names.store, json, cbor)).toThrow('A second codec is only for the values of a schema.')
  expect(() => typed(names.store, schema, 'cbor')).toThrow('codec must be an object')
})
