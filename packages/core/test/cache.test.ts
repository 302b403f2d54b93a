import fc from 'fast-check'
import { expect, test } from 'vitest'
import { CacheDatastore, scrub, snapshot } from 'cairnstore'
import { bytes, text } from '../../../test/support/values.js'
import { JobDatastore, ProbeDatastore, code } from './stores.js'

const cached = (child, maxBytes = 1e6) => new CacheDatastore(child, { maxBytes })

test('it counts hits and misses, and hands out copies', async () => {
  const store = cached(new ProbeDatastore())
  await store.put('/a', bytes('1'))
  for (let i = 0; i < 3; i++) (await store.get('a/')).fill(0)
  expect((await store.getMany(['/none', '/a'])).map(text)).toEqual([undefined, '1'])
  expect(store.stats()).toMatchObject({ hits: 3, misses: 2 })
})

test('it stays within maxBytes, and drops what was read longest ago', async () => {
  const store = cached(new ProbeDatastore(), 10_000)
  await store.put('/huge', new Uint8Array(20_000))
  for (let i = 0; i < 100; i++) {
    await store.put(`/${i}`, new Uint8Array(1000))
    await store.getMany(['/0', `/${i}`, '/huge'])
    expect(store.stats().bytes).toBeLessThanOrEqual(10_000)
  }
  const { hits } = store.stats()
  await store.getMany(['/0', '/99', '/1', '/huge'])
  expect(store.stats().hits).toBe(hits + 2)
})

test('racing puts, gets and deletes never leave it stale', async () => {
  const calls = fc.array(fc.constantFrom('put', 'batch', 'delete', 'get', 'get', 'getMany', 'wait'), { maxLength: 25 })
  await fc.assert(
    fc.asyncProperty(fc.scheduler(), calls, async (scheduler, kinds) => {
      const child = new ProbeDatastore()
      const store = cached(child)
      await store.open()
      Object.defineProperty(child, 'stall', { get: () => scheduler.schedule(Promise.resolve()) })
      const all = []
      let model
      for (const [index, kind] of [...kinds, 'put', 'get', 'wait', 'get'].entries()) {
        const expected = model
        const check = (value) => expect(text(value)).toBe(expected)
        if (kind === 'wait') await scheduler.waitFor(all.at(-2) ?? Promise.resolve())
        else if (kind === 'get') all.push(store.get('/k').then(check))
        else if (kind === 'getMany') all.push(store.getMany(['/k']).then(([value]) => check(value)))
        else if (kind === 'delete') all.push(store.delete('/k', (model = undefined)))
        else if (kind === 'put') all.push(store.put('/k', bytes((model = String(index)))))
        else all.push(store.batch([{ type: 'put', key: 'k', value: bytes((model = String(index))) }]))
      }
      await scheduler.waitFor(Promise.all(all))
      expect(text(child.data.get('/k'))).toBe(model)
    }),
    { seed: 4, numRuns: 200 },
  )
})

test('a job, a close and a conflict each make it forget; a snapshot never asks it', async () => {
  const child = new JobDatastore()
  const store = cached(child)
  await store.put('/a', bytes('0'))
  const view = await snapshot(store)
  const forgetters = [
    () => expect(store.batch([], { expect: [{ key: '/a', value: undefined }] })).rejects.toEqual(code('ERR_CONFLICT')),
    () => scrub(store).then(async () => expect(text((await store.get('/a'), await view.get('/a')))).toBe('0')),
    () => store.close().then(() => store.open()),
  ]
  for (const [index, forget] of forgetters.entries()) {
    await store.get('/a')
    await child.put('/a', bytes(`behind its back ${index}`))
    await forget()
    expect(text(await store.get('/a'))).toBe(`behind its back ${index}`)
  }
})

test.each([-1, NaN, Infinity, '1', undefined])('a maxBytes of %j is refused by name', (maxBytes) => {
  expect(() => new CacheDatastore(new ProbeDatastore(), { maxBytes })).toThrow(/maxBytes must be/)
})
