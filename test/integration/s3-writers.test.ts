import { ExpiringDatastore, MirrorDatastore, gc, scrub, transaction } from 'cairnstore'
import { S3Datastore } from 'cairnstore/s3'
import { describe, expect, test } from 'vitest'
import { useMinio, useS3 } from '../support/servers.js'
import { bytes, contents, text } from '../support/values.js'
import { s3Helpers } from './servers/s3.js'
import { closing, countInTwo, failure, put, takeTurnsAtExclusive } from './servers/sharing.js'

const holding = (key, value?) => ({ expect: [{ key, value: value && bytes(value) }] })
const appending = async (tx) => tx.put('/a', bytes(`${text((await tx.get('/a')) ?? bytes(''))}x`))
const REFUSED = { code: 'ERR_UNSUPPORTED', message: expect.stringContaining('shared: false') }

describe('on a server that honours conditions', () => {
  const { optionsFor, storeWith, intercepted, newClient, nameOf, upload, list } = s3Helpers(useS3())
  const isConditional = ({ Key, IfMatch, IfNoneMatch }) => Key?.includes('/data/') && (IfMatch ?? IfNoneMatch)

  /** A store on which `meanwhile` runs between the read and the write of a batch with `expect`. */
  function overtaken(options, meanwhile, key = '/a') {
    return intercepted(options, async (input, send) => {
      if (isConditional(input) && input.Key === nameOf(options, key)) await meanwhile()
      return send()
    })
  }

  test('a mirror of prefixes takes writes only with the word that it is the only writer', async () => {
    const [first, second] = [optionsFor(), optionsFor()]
    await using unguarded = new MirrorDatastore([storeWith(first), storeWith(second)])
    await expect(unguarded.put('/a', bytes('1'))).rejects.toMatchObject(REFUSED)
    expect(await list(`${first.prefix}/data`)).toEqual([])

    await using sole = new MirrorDatastore([storeWith({ ...first, shared: false }), storeWith(second)])
    await sole.put('/a', bytes('1'))
    expect([text(await storeWith(second).get('/a')), sole.status().degraded]).toEqual(['1', false])
  })

  test('the transactions of two processes on one key are exact', async () => {
    const options = optionsFor()
    expect(await countInTwo({ ...options, increments: 8 })).toEqual([])
    expect(text(await storeWith(options).get('/count'))).toBe('16')
    expect(await list(`${options.prefix}/probes`)).toEqual([])
  })

  test.each([
    ['a create', 'a put', undefined, put('/a', 'ours'), put('/a', 'theirs')],
    ['a put', 'a put', 'old', put('/a', 'ours'), put('/a', 'theirs')],
    ['a put', 'a delete', 'old', put('/a', 'ours'), { type: 'delete', key: '/a' }],
    ['a delete', 'a put', 'old', { type: 'delete', key: '/a' }, put('/a', 'theirs')],
  ])('%s with expect conflicts with %s that overtakes it', async (_ours, _theirs, old, ours, theirs) => {
    const options = optionsFor()
    const other = storeWith(options)
    if (old) await other.put('/a', bytes(old))
    const store = overtaken(options, () => other.batch([theirs]))
    await expect(store.batch([ours], holding('/a', old))).rejects.toMatchObject({ code: 'ERR_CONFLICT', key: '/a' })
    expect(await contents(other)).toEqual(theirs.type === 'put' ? { '/a': 'theirs' } : {})
  })

  test("expiry's sweep spares a key that another writer has just renewed", async () => {
    const options = optionsFor()
    const other = closing(new ExpiringDatastore(storeWith(options)))
    await other.batch([put('/renewed'), put('/stale')], { ttlMs: 1 })
    const renew = () => other.put('/renewed', bytes('new'))
    await gc(closing(new ExpiringDatastore(overtaken(options, renew, '/renewed'))))
    expect([await contents(other), await other.child.queryKeys().toArray()]).toEqual([
      { '/renewed': 'new' },
      ['/renewed'],
    ])
  })

  test('a salvage spares a damaged key that another writer has just put again', async () => {
    const options = optionsFor()
    const other = storeWith(options)
    await other.open()
    await upload(nameOf(options, '/a'), 'damaged')
    const store = intercepted(options, async (input, send, command) => {
      if (command === 'DeleteObjectCommand' && input.Key === nameOf(options, '/a')) await other.put('/a', bytes('new'))
      return send()
    })
    expect((await scrub(store, { salvage: true })).findings).toEqual([])
    expect([await contents(other), await list(`${options.prefix}/damaged`)]).toEqual([{ '/a': 'new' }, []])
  })

  test('what spans keys or a range is refused, with nothing written', async () => {
    const store = storeWith()
    await expect(store.batch([put('/b')], holding('/a'))).rejects.toMatchObject(REFUSED)
    await expect(store.batch([put('/a'), put('/b')], holding('/a'))).rejects.toMatchObject(REFUSED)
    const counting = async (tx) => tx.put('/a', bytes(`${(await tx.queryKeys().toArray()).length}`))
    await expect(transaction(store, counting)).rejects.toMatchObject(REFUSED)
    expect(await contents(store)).toEqual({})
  })

  test('a transaction whose answer is lost is not applied twice', async () => {
    const client = newClient()
    let toLose = 1
    const loseAnswer = (next) => async (args) => {
      const answer = await next(args)
      if (isConditional(args.input) && toLose-- > 0) throw Object.assign(new Error('lost'), { code: 'ECONNRESET' })
      return answer
    }
    client.middlewareStack.add(loseAnswer, { step: 'deserialize', priority: 'high' })
    const store = storeWith(optionsFor({ client, clientConfig: undefined }))
    expect(await failure(transaction(store, appending))).toMatchObject({ transient: true, unapplied: false })
    expect(await contents(store)).toEqual({ '/a': 'x' })
  })

  test('a server that wants ETags without quotes gets them so', async () => {
    const store = intercepted(optionsFor(), (input, send) => {
      if (input.IfMatch?.startsWith('"')) input.IfMatch = '"another"'
      return send()
    })
    await store.put('/a', bytes('1'))
    await store.batch([put('/a', '2')], holding('/a', '1'))
    await store.batch([{ type: 'delete', key: '/a' }], holding('/a', '2'))
    expect(await contents(store)).toEqual({})
  })

  test('a server that ignores only the conditions of deletes still takes puts', async () => {
    const store = intercepted(optionsFor(), (input, send, command) => {
      if (command === 'DeleteObjectCommand') delete input.IfMatch
      return send()
    })
    await store.batch([put('/a')], holding('/a'))
    await expect(store.batch([{ type: 'delete', key: '/a' }], holding('/a', '/a'))).rejects.toMatchObject(REFUSED)
    expect(await contents(store)).toEqual({ '/a': '/a' })
  })

  test('processes take turns at exclusive', async () => {
    const options = optionsFor({ leaseMs: 10_000 })
    await takeTurnsAtExclusive(() => new S3Datastore(options), options)
  })
})

describe('on MinIO, which takes If-Match on an absent object', () => {
  const { optionsFor, storeWith, list } = s3Helpers(useMinio())

  test('a transaction may create a key, but changes one only if this is the only writer', async () => {
    const options = optionsFor()
    const store = storeWith(options)
    await transaction(store, appending)
    await expect(transaction(store, appending)).rejects.toMatchObject(REFUSED)
    await expect(store.batch([{ type: 'delete', key: '/a' }], holding('/a', 'x'))).rejects.toMatchObject(REFUSED)
    expect(await list(`${options.prefix}/probes`)).toEqual([])
    const alone = storeWith({ ...options, shared: false })
    await transaction(alone, appending)
    expect(await contents(alone)).toEqual({ '/a': 'xx' })
  })
})
