import { ExpiringDatastore, IOError, WrappingDatastore } from 'cairnstore'
import { JournalDatastore } from 'cairnstore/journal'
import { MemoryDatastore } from 'cairnstore/level'
import { BackupRepository } from 'cairnstore/repository'
import { onTestFinished, vi } from 'vitest'
import { bytes, contents } from '../../../../test/support/values.js'

export const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000]

/** Stops the clock. `pass` moves it on, and gives the new time. */
export function clockAt(start = '2027-01-01T00:00:00Z') {
  vi.useFakeTimers({ toFake: ['Date'], now: new Date(start) })
  onTestFinished(() => void vi.useRealTimers())
  return (ms = 1000) => (vi.setSystemTime(Date.now() + ms), new Date())
}

/** A store in memory that outlives `close`, and awaits `before` ahead of each call that a repository makes. */
export class Disk extends WrappingDatastore {
  before = (_call, _keys) => undefined

  constructor() {
    super(new MemoryDatastore())
  }

  get(key, options) {
    return Promise.resolve(this.before('get', [key])).then(() => super.get(key, options))
  }

  async batch(operations, options) {
    for (const operation of operations) {
      await this.before(operation.type, [operation.key])
      await super.batch([operation], options)
    }
  }

  fail(when = (_call, _keys) => true) {
    this.before = async (call, keys) => {
      if (when(call, keys)) throw new IOError('The disk is down.')
    }
  }

  mend() {
    this.before = () => undefined
  }

  keys(prefix = '/') {
    return this.child.queryKeys({ prefix }).toArray()
  }
}

export function repositoryIn(disk = new Disk(), options = {}) {
  const repository = new BackupRepository(disk, options)
  onTestFinished(() => repository.close())
  return { disk, repository }
}

export const journaled = (options = {}) => new JournalDatastore(new ExpiringDatastore(new MemoryDatastore()), options)

export const puts = (entries) =>
  Object.entries(entries).map(([key, value]) => ({ type: 'put', key, value: bytes(value) }))

export async function holding(entries, store = new MemoryDatastore()) {
  await store.batch(puts(entries))
  return store
}

/** Follows until all that was written can be restored, and any backup that is due was taken. Gives what went wrong. */
export async function catchUp(repository, store, { backsUp = false, ...options } = {}) {
  const stop = new AbortController()
  const errors = []
  await repository.follow(store, {
    signal: stop.signal,
    onBackup: () => stop.abort(),
    onShipped: () => backsUp || stop.abort(),
    onError: (error) => errors.push(error),
    ...options,
  })
  return errors
}

export async function restored(repository, at, options = {}) {
  const copy = journaled()
  await repository.restore(copy, { at, ...options })
  return contents(copy)
}
