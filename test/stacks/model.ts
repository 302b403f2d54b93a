// Runs random steps on a stack and on a plain model of it, and compares the two after each.

import { setTimeout as sleep } from 'node:timers/promises'
import { isDeepStrictEqual } from 'node:util'
import { check, compareKeys, expiresAt, gc, json, scrub, snapshot, transaction, usage, watch } from 'cairnstore'
import { backup, restore } from 'cairnstore/backup'
import { blobsOf } from 'cairnstore/blobs'
import { lookup, total } from 'cairnstore/indexes'
import { BlockFollower, journalOf } from 'cairnstore/journal'
import { MemoryDatastore } from 'cairnstore/level'
import { replicate } from 'cairnstore/replica'
import { BackupRepository } from 'cairnstore/repository'
import { expect, vi } from 'vitest'
import { SeededRandom } from '../../packages/testing/src/seeded-random.js'
import { DEFAULT_TTL_MS, build, isShared } from './layers.js'

const KEYS = ['/!', '/a/1', '/a/2', '/a/3', '/b', '/s/1', '/s/2', '/s/3']
const STEPS = {
  ...{ write: 8, conditional: 2, transaction: 4, wait: 3, commit: 3, rollback: 2, backfill: 1, blob: 2 },
  ...{ job: 2, snapshot: 1, backup: 1, replicate: 1, reopen: 1, lookingUp: 2, watch: 2, moment: 2 },
}
const BAG = Object.entries(STEPS).flatMap(([step, weight]) => Array(weight).fill(step))
const shown = ({ key, value, ...rest }) => ({ key, value: json.decode(value), ...rest })
const codeOf = (work) =>
  work.then(
    () => undefined,
    (error) => (error.code ? error : Promise.reject(error)),
  )

export class Model {
  /** How often each step did its work. */
  done = {}
  records = new Map()
  blobs = new Map()
  /** For each commit that stands, its watermark and what the store held before it. */
  commits = []
  stamp = 0
  repository = new BackupRepository(new MemoryDatastore(), { plaintext: true })
  /** What the store held at each time that the repository can restore. */
  moments = []

  /** @param places - Gives the place of a name: `store`, `replica`, or that of a restored copy. */
  constructor(layers, places, seed) {
    Object.assign(this, { layers, places, random: new SeededRandom(seed) })
    const count = (name) => layers.filter((layer) => layer === name).length
    const above = (name) => layers.slice(0, layers.indexOf(name))
    this.expires = count('expiry') + count('default expiry') > 0
    this.defaultTtlMs = count('default expiry') > 0 ? DEFAULT_TTL_MS : Infinity
    this.hasIndexes = count('indexes') > 0
    // A total is refused through a namespace that shows only some of the index's records.
    this.hasTotals = this.hasIndexes && !above('indexes').includes('namespace')
    this.hasBlobs = count('blobs') > 0 && !layers.slice(0, layers.lastIndexOf('blobs')).includes('namespace')
    this.hasJournal = count('journal') === 1 && !above('journal').includes('mirror')
    const aboveJournal = above('journal')
    this.journalPrefix = '/ns'.repeat(aboveJournal.filter((layer) => layer === 'namespace').length)
    this.isJournalCovered = aboveJournal.some((layer) => /expiry|compression|encryption|checksum/.test(layer))
  }

  async open() {
    this.holders = []
    this.store = build(this.layers, this.places('store'), this.holders)
    for (const holder of this.holders) await holder.open()
    await this.store.open()
  }

  async close() {
    await this.store?.close()
    for (const holder of this.holders.toReversed()) await holder.close()
  }

  async run(steps) {
    for (let at = 0; at < steps; at++) {
      const step = this.random.pick(BAG)
      try {
        if ((await this[step]()) !== false) this.done[step] = (this.done[step] ?? 0) + 1
        await this.compare(this.store)
      } catch (error) {
        throw new Error(`Step ${at}, ${step}, on ${this.layers.join(' > ')}: ${error.message}`, { cause: error })
      }
    }
  }

  live(records = this.records) {
    const all = [...records.values()].filter((entry) => (entry.expiresAt ?? Infinity) > Date.now())
    return all.sort((a, b) => compareKeys(a.key, b.key))
  }

  lifetime() {
    const all = [{ ttlMs: 1000 }, { ttlMs: 9000 }, { expiresAt: Date.now() + 2500 }, { expiresAt: Infinity }]
    return this.random.below(this.expires ? 2 : 20) === 0 ? this.random.pick(all) : {}
  }

  operations() {
    return Array.from({ length: 1 + this.random.below(3) }, () => {
      const key = this.random.pick(KEYS)
      if (this.random.below(4) === 0) return { type: 'delete', key }
      const value = json.encode({ email: this.random.below(12), tag: this.random.below(2), stamp: ++this.stamp })
      return { type: 'put', key, value, ...this.lifetime() }
    })
  }

  /** The write must be applied, or refused with the code that the model foresees. */
  async attempt(operations, options, write, refusal?) {
    const next = new Map(this.records)
    const needsExpiry = ({ ttlMs, expiresAt = Infinity }) => ttlMs !== undefined || expiresAt < Infinity
    for (const { type, key, value, ...own } of operations) {
      const { ttlMs = this.defaultTtlMs, expiresAt = Date.now() + ttlMs } = Object.keys(own).length > 0 ? own : options
      if (type === 'delete') next.delete(key)
      else next.set(key, { key, value: json.decode(value), ...(expiresAt < Infinity && { expiresAt }) })
    }
    const emails = this.live(next).map(({ value }) => value.email)
    const causes = [
      refusal,
      this.hasIndexes && new Set(emails).size < emails.length && 'ERR_UNIQUE',
      !this.expires && [options, ...operations].some(needsExpiry) && 'ERR_UNSUPPORTED',
    ].filter(Boolean)
    const error = await codeOf(write())
    if (causes.length > 0) return void expect(causes, error?.message).toContain(error?.code)
    if (error) throw error
    return (this.records = next)
  }

  async write() {
    const [operations, options] = [this.operations(), this.expires ? this.lifetime() : {}]
    const [{ type, key, value, ...own }] = operations
    const single = () =>
      type === 'put' ? this.store.put(key, value, { ...(Object.keys(own)[0] ? own : options) }) : this.store.delete(key)
    await this.attempt(
      operations,
      options,
      operations.length > 1 ? () => this.store.batch(operations, options) : single,
    )
  }

  async conditional() {
    const [operations, holds] = [this.operations(), this.random.below(2) === 0]
    const live = this.live()
    const keys = live.map(({ key }) => key)
    const key = this.random.pick(KEYS)
    const value = live.find((entry) => entry.key === key)?.value
    const conditions = this.random.pick([
      { expect: [{ key, value: holds ? value && json.encode(value) : json.encode(0) }] },
      { expectRanges: [{ keys: holds ? keys : keys.length > 0 ? keys.slice(1) : [key] }] },
    ])
    await this.attempt(operations, {}, () => this.store.batch(operations, conditions), !holds && 'ERR_CONFLICT')
  }

  /** Another write comes between its first run and its commit. */
  async transaction() {
    const operations = [...new Map(this.operations().map((each) => [each.key, each])).values()].slice(
      this.random.below(2),
    )
    const prefix = this.random.pick(['/', '/a', '/s'])
    const listed = () => this.live().filter(({ key }) => key.startsWith(prefix === '/' ? '/' : `${prefix}/`))
    const way = this.random.pick(['query', 'queryKeys'])
    const wanted = () => listed().map((entry) => (way === 'query' ? entry : entry.key))
    let seen
    const error = await codeOf(
      transaction(this.store, async (tx) => {
        const isFirst = !seen
        seen = (await tx[way]({ prefix }).toArray()).map((each) => (way === 'query' ? shown(each) : each))
        expect(seen).toEqual(wanted())
        if (isFirst) await this.write()
        for (const { type, key, value, ...own } of operations) tx[type](key, value, own)
      }),
    )
    // One that only reads may come before the other write. A deadline alone is no conflict.
    const bare = (all) => all.map((each) => each.value ?? each)
    if (operations.length > 0 && !error) expect(bare(seen)).toEqual(bare(wanted()))
    await this.attempt(operations, {}, () => (error ? Promise.reject(error) : Promise.resolve()))
  }

  /** The keys with the tag 1 and their total, through the index if there is one. */
  async tagged(tx) {
    const entries = await (this.hasIndexes ? lookup(tx, 'byTag', { equals: [1] }) : tx.query()).toArray()
    const found = entries.map(shown).filter(({ value }) => value.tag === 1)
    return [found.map(({ key }) => key), this.hasTotals && (await total(tx, 'byTag', { equals: [1] }))]
  }

  taggedIn(records) {
    const found = records.filter(({ value }) => value.tag === 1)
    const stamp = found.reduce((sum, { value }) => sum + value.stamp, 0)
    return [found.map(({ key }) => key), this.hasTotals && { count: found.length, sums: { stamp } }]
  }

  /** A transaction that looks up after its own writes, while another write comes between. */
  async lookingUp() {
    const operations = [...new Map(this.operations().map((each) => [each.key, each])).values()]
    let seen
    const error = await codeOf(
      transaction(this.store, async (tx) => {
        const isFirst = !seen
        for (const { type, key, value, ...own } of operations) tx[type](key, value, own)
        seen = await this.tagged(tx)
        if (isFirst) await this.write()
      }),
    )
    if (await this.attempt(operations, {}, () => (error ? Promise.reject(error) : Promise.resolve()))) {
      expect(seen).toEqual(this.taggedIn(this.live()))
    }
  }

  /** It never polls, so only the write or the rollback can wake it. */
  async watch() {
    const results = watch(this.store, (tx) => this.tagged(tx), { pollMs: 1e9 })
    try {
      let { value } = await results.next()
      expect(value).toEqual(this.taggedIn(this.live()))
      let next = results.next()
      await sleep(1)
      await this[this.random.pick(['write', 'write', 'commit', 'rollback'])]()
      for (; !isDeepStrictEqual(value, this.taggedIn(this.live())); next = results.next()) ({ value } = await next)
    } finally {
      await results.return()
    }
  }

  wait() {
    vi.setSystemTime(Date.now() + this.random.pick([500, 1000, 4000]))
  }

  /** The journal, unless the stack has none that this process may write. */
  journal() {
    if (!this.hasJournal) return undefined
    const above = this.layers.slice(0, this.layers.indexOf('journal'))
    const lastShared = above.findLastIndex(isShared)
    const isCovered =
      lastShared >= 0 &&
      above.slice(0, lastShared).some((layer) => /expiry|compression|encryption|checksum/.test(layer))
    if (isCovered) return void expect(() => journalOf(this.store)).toThrow(/Move the|role: 'holder'/)
    if (!above.includes('guest')) return journalOf(this.store)
    // Beside a holder in the same process, the instance that the guest would open is that holder's.
    return journalOf(this.holders[this.layers.slice(above.length).filter((layer) => layer === 'guest').length].local)
  }

  async commit() {
    const journal = this.journal()
    if (!journal) return false
    const before = {
      watermark: Math.max((await journal.head()).watermark, (await journal.finalized()) ?? 0) + 1,
      records: this.records,
      blobs: new Map(this.blobs),
    }
    const operations = this.random.below(this.isJournalCovered ? 2 : 9) === 0 ? [] : this.operations()
    const spelled = operations.map((each) => ({ ...each, key: this.journalPrefix + each.key }))
    const refusal = this.isJournalCovered && operations.length > 0 && 'ERR_UNSUPPORTED'
    const commit = () => journal.commit(spelled, { watermark: before.watermark, id: `${before.watermark}` })
    if (await this.attempt(operations, {}, commit, refusal)) this.commits.push(before)
  }

  async rollback() {
    if (this.commits.length === 0) return false
    const [{ watermark, records, blobs }] = this.commits.splice(this.random.below(this.commits.length))
    await this.journal().rollbackTo(watermark - 1)
    Object.assign(this, { records, blobs })
  }

  /** The last of its three blocks must see what the first wrote. It makes every commit final. */
  async backfill() {
    const journal = this.journal()
    if (!journal || this.isJournalCovered) return false
    const operations = this.operations()
    const follower = new BlockFollower(journal, {
      async apply({ at }, tx) {
        if (at === 0) tx.put('/scratch', json.encode({}))
        if (at === 1) for (const { type, key, value, ...own } of spelled) tx[type](key, value, own)
        if (at === 2 && (await tx.get('/scratch'))) tx.delete('/scratch')
      },
    })
    const spelled = operations.map((each) => ({ ...each, key: this.journalPrefix + each.key }))
    const first = (await follower.next()) ?? 1
    const blocks = [0, 1, 2].map((at) => ({
      at,
      number: first + at,
      hash: `${first + at}`,
      parentHash: `${first + at - 1}`,
    }))
    const last = [...new Map(operations.map((each) => [each.key, each])).values()]
    const isApplied = await this.attempt(last, {}, () => follower.backfill(blocks))
    // If the second block is refused, the first is stored alone.
    expect(await follower.next()).toBe(first + (isApplied ? 3 : 1))
    if (!isApplied) await journal.delete('/scratch')
    this.commits = []
  }

  async blob() {
    if (!this.hasBlobs) return false
    const [name, content] = [this.random.pick(['x', 'y']), `${++this.stamp}`.repeat(this.random.below(30))]
    if (this.random.below(4) > 0)
      await blobsOf(this.store).writeBlob(name, [Buffer.from(this.blobs.set(name, content).get(name))])
    else
      await blobsOf(this.store)
        .deleteBlob(name)
        .then(() => this.blobs.delete(name))
  }

  async job() {
    expect((await this.random.pick([check, scrub, gc])(this.store)).findings).toEqual([])
  }

  async snapshot() {
    const wanted = this.live()
    await using view = await snapshot(this.store)
    await this.write()
    this.wait()
    expect((await view.query().toArray()).map(shown)).toEqual(wanted)
  }

  async backup() {
    const place = this.places(`copy${++this.stamp}`)
    const file = `${place.folder}.backup`
    const error = await codeOf(backup(this.store, file, { plaintext: true }))
    const firstShared = this.layers.findIndex(isShared)
    // Only a backup of the shared store itself can have the records of a journal within it.
    if (error && firstShared >= 0 && this.layers.slice(firstShared).includes('journal')) {
      return (expect(error.message).toContain('Back up that store itself'), false)
    }
    if (error) throw error
    await using copy = build(
      this.layers.filter((layer) => !isShared(layer)),
      place,
    )
    await restore(file, copy)
    await this.compare(copy)
    if (this.commits.length === 0 || this.journalPrefix) return
    await journalOf(copy).rollbackTo(this.commits[0].watermark - 1)
    await this.compare(copy, this.commits[0])
  }

  /** Ships the changes, or else takes a backup. Then an earlier moment goes into a copy, or back into the store. */
  async moment() {
    const { repository, store } = this
    const stop = new AbortController()
    const [onShipped, onBackup, onError] = Array(3).fill((told) => stop.abort(told))
    vi.setSystemTime(Date.now() + 1)
    const refusal = await codeOf(repository.follow(store, { signal: stop.signal, onShipped, onBackup, onError }))
    if (stop.signal.reason instanceof Error) throw stop.signal.reason
    if (refusal) {
      const isWrapped = this.layers.slice(1, this.layers.indexOf('journal')).some(isShared)
      const isPlain = this.hasJournal && !this.journalPrefix && !this.isJournalCovered && !isWrapped
      expect([refusal.message, isPlain]).toEqual([
        expect.stringMatching(/one journal|within another shared store/),
        false,
      ])
      const error = await codeOf(repository.backup(store))
      if (error) return (expect(error.message).toContain('Back up that store itself'), false)
    }
    this.moments.push({ at: new Date(), records: this.records, blobs: new Map(this.blobs) })
    vi.setSystemTime(Date.now() + 1)
    const { at, records, blobs } = this.random.pick(this.moments)
    if (this.random.below(2) === 0) {
      await repository.restore(store, { at, prefix: '/', replace: true })
      return void Object.assign(this, { records, blobs: new Map(blobs) })
    }
    await using copy = build(
      this.layers.filter((layer) => !isShared(layer)),
      this.places(`copy${++this.stamp}`),
    )
    await repository.restore(copy, { at })
    await this.compare(copy, { records, blobs })
  }

  async replicate() {
    if (!this.hasJournal || this.journalPrefix || this.isJournalCovered) return false
    await using replica = build(this.expires ? ['blobs', 'default expiry'] : ['blobs'], this.places('replica'))
    const source = this.layers[0] === 'guest' && this.holders.length === 1 ? this.store : this.journal()
    if (source === this.store && this.layers.slice(1, this.layers.indexOf('journal')).some(isShared)) {
      return (await expect(replicate(source, replica)).rejects.toThrow('within another shared store'), false)
    }
    await replicate(source, replica)
    await this.compare(replica, this, false)
    expect((await codeOf(replica.delete(this.random.pick(KEYS))))?.code).toBe('ERR_READ_ONLY')
  }

  async reopen() {
    await this.close()
    await this.open()
  }

  async compare(store, { records, blobs } = this, hasIndexes = this.hasIndexes) {
    const live = this.live(records)
    const listed = (await store.query().toArray()).filter(({ key }) => key !== '/.cairnstore/replica')
    expect(listed.map(shown)).toStrictEqual(live)
    const key = this.random.pick(KEYS)
    const entry = live.find((each) => each.key === key)
    const [value, deadline] = [await store.get(key), await expiresAt(store, key)]
    expect([value && json.decode(value), deadline]).toEqual([entry?.value, entry && (entry.expiresAt ?? Infinity)])
    if (hasIndexes) {
      const [name, field, wanted] = this.random.pick([
        ['byTag', 'tag', 1],
        ['byEmail', 'email', entry?.value.email ?? 0],
      ])
      const found = await lookup(store, name, { equals: [wanted] }).toArray()
      expect(found.map(shown)).toStrictEqual(live.filter((each) => each.value[field] === wanted))
      const counted = await total(store, 'byTag', { equals: [1] }).catch(({ code }) => code)
      expect(counted).toEqual(this.taggedIn(live)[1] || 'ERR_UNSUPPORTED')
    }
    if (!this.hasBlobs) return
    const stored = new Map()
    for await (const { name } of blobsOf(store).listBlobs()) {
      stored.set(name, '')
      for await (const piece of blobsOf(store).readBlob(name)) stored.set(name, stored.get(name) + Buffer.from(piece))
    }
    expect(stored).toEqual(blobs)
    if (blobs.size > 0) expect((await usage(store)).keys).toBeGreaterThan(listed.length + blobs.size - 1)
  }
}
