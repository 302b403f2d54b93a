import { type CallOptions, ClosedError, type Datastore, type OpenOptions } from '#core'
import {
  asMaintenance,
  checkFields,
  checkObject,
  checkOptions,
  checkSelection,
  checkStore,
  checkType,
  lifecycleOf,
  runOutsideContext,
} from '#kit'
import { type Encrypt, checkKeys, checkRecipients, encryptionTo } from '../encryption.js'
import { checkNoSecrets } from '../origin.js'
import { checkProgressOptions } from '../progress.js'
import { checkRestore } from '../restore.js'
import type { VerifyOptions } from '../verify.js'
import { Damage, readCatalog, readRoot, spansOf, storedBackupOf } from './catalog.js'
import { type Followed, followedIn } from './followed.js'
import { Follower } from './follower.js'
import { checkApart, claim } from './ownership.js'
import { checkMoment, restoreMoment } from './restore-moment.js'
import { type Policy, checkDuration, checkKeep } from './retention.js'
import { type Job, finish, save } from './save.js'
import { Shelf } from './shelf.js'
import { Turns } from './turns.js'
import type {
  FollowOptions,
  Listing,
  RepositoryBackupOptions,
  RepositoryOptions,
  RepositoryRestoreOptions,
  RestoredMoment,
  SavedBackup,
  VerifiedRepository,
} from './types.js'
import { verifyAll } from './verify-all.js'

const UNENCRYPTED: Encrypt = (chunks) => chunks

/**
 * The backups of one store, kept in another: a folder, a bucket, or any stack. Any number of processes may use a
 * repository at once.
 *
 * @example
 * await using repository = new BackupRepository(new FlatfsDatastore('/mnt/backups'), { keep: { daily: 7 } })
 * await repository.backup(store)
 * await repository.restore(copy, { at: 'latest' })
 */
export class BackupRepository implements AsyncDisposable {
  readonly #store: Datastore
  readonly #turns: Turns
  readonly #policy: Policy | undefined
  readonly #recipients: string[] | undefined
  readonly #plaintext: boolean
  readonly #everyMs: number
  readonly #spec: string | undefined
  readonly #closing = new AbortController()
  readonly #calls = new Set<Promise<unknown>>()

  /** @param store - Where the backups are kept. The repository opens and closes it, so use it for nothing else. */
  constructor(store: Datastore, options: RepositoryOptions = {}) {
    checkStore("The repository's store", store)
    checkObject('options', options)
    checkFields('BackupRepository', options, ['keep', 'recipients', 'plaintext', 'every', 'spec'])
    const { keep, recipients, plaintext, every = '24h', spec } = options
    checkType('spec', spec, 'string')
    this.#policy = keep === undefined ? undefined : checkKeep(keep)
    this.#recipients = checkRecipients(recipients, plaintext)
    this.#plaintext = plaintext === true
    this.#everyMs = checkDuration('every', every)
    this.#spec = spec
    this.#store = store
    this.#turns = new Turns(store)
  }

  /** Creates the repository's store if it is missing. A store's first backup does that too. */
  async init(options: CallOptions = {}): Promise<void> {
    checkOptions(options)
    await this.#call([], options, (shelf) => readRoot(shelf.with({ creates: true })).catch(new Damage().note))
  }

  /** Saves a full backup while the store goes on working, reads it back, and then applies `keep`. */
  async backup(store: Datastore, options: RepositoryBackupOptions = {}): Promise<SavedBackup> {
    checkStore('The store', store)
    checkProgressOptions(options)
    checkSelection('backup', options, ['takeOver'])
    checkType('takeOver', options.takeOver, 'boolean')
    return this.#call([store], options, async (shelf) => {
      await open(store, { signal: shelf.signal, createIfMissing: false })
      const job = await this.#prepare(shelf, store, options.takeOver)
      return finish(shelf, job, await save(shelf, job, options))
    })
  }

  /**
   * Ships the changes of the store's journal every second, and takes a full backup each `every`. A failure is told to
   * `onError` and tried again, so it rejects only if the store or the repository is refused.
   *
   * It resolves when the signal aborts, after one last shipment, or when the store or the repository closes.
   */
  async follow(store: Datastore, options: FollowOptions = {}): Promise<void> {
    checkStore('The store', store)
    checkOptions(options)
    const listeners = ['onError', 'onBackup', 'onShipped'] as const
    checkSelection('follow', options, ['takeOver', 'every', ...listeners])
    checkType('takeOver', options.takeOver, 'boolean')
    for (const name of listeners) checkType(name, options[name], 'function')
    const everyMs = options.every === undefined ? this.#everyMs : checkDuration('every', options.every)
    let { takeOver } = options
    const prepare = async (shelf: Shelf): Promise<{ job: Job; followed: Followed }> => {
      await open(store, { signal: shelf.signal })
      const followed = await followedIn(store, { signal: shelf.signal })
      const job = await this.#prepare(shelf, store, takeOver)
      // Only once, so that two stores do not take the repository from each other for ever.
      takeOver = false
      return { job, followed }
    }
    const isClosed = (): boolean => lifecycleOf(store)?.isOpen === false
    await runOutsideContext(() =>
      this.#call([store], options, (shelf) => new Follower(shelf, { ...options, everyMs, prepare }).follow(isClosed)),
    )
  }

  /** The backups, and the spans of time that can be restored. It reads only their records. */
  async list(options: CallOptions = {}): Promise<Listing> {
    checkOptions(options)
    return this.#call([], options, async (shelf) => {
      const damage = new Damage()
      const catalog = await readCatalog(shelf.with({ onlyReads: true }), damage)
      return { backups: catalog.backups.map(storedBackupOf), spans: spansOf(catalog), ...damage.field }
    })
  }

  /** Reads all that the listed spans need. A piece that is missing or damaged is `CorruptError`. */
  async verify(options: VerifyOptions = {}): Promise<VerifiedRepository> {
    checkProgressOptions(options)
    checkSelection('verify', options, ['identities'])
    const identities = checkKeys('identities', options.identities)
    return this.#call([], options, (shelf) => verifyAll(shelf.with({ onlyReads: true }), { ...options, identities }))
  }

  /**
   * Gives the target what the store held at a moment, less the keys that have since expired. All that this needs is
   * verified before the target is touched. The other options are those of `restore` from a file.
   */
  async restore(target: Datastore, options: RepositoryRestoreOptions): Promise<RestoredMoment> {
    checkObject('options', options)
    const { at, ...rest } = options
    const checked = checkRestore(target, rest)
    const moment = checkMoment(at)
    return this.#call([], options, (shelf) =>
      restoreMoment(shelf.with({ onlyReads: true }), target, moment, { ...checked, signal: shelf.signal }),
    )
  }

  /** Aborts and awaits the calls that are running, and closes the repository's store. */
  async close(): Promise<void> {
    this.#closing.abort(new ClosedError('The backup repository is closed.'))
    await Promise.allSettled(this.#calls)
    await this.#turns.release(true)
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close()
  }

  async #prepare(shelf: Shelf, store: Datastore, takeOver = false): Promise<Job> {
    if (!this.#recipients && !this.#plaintext) checkNoSecrets(store)
    const encrypt = this.#recipients ? await encryptionTo(this.#recipients) : UNENCRYPTED
    await checkApart(this.#store, store)
    const mark = await claim(shelf, this.#store, store, takeOver)
    return { store, mark, encrypt, spec: this.#spec, policy: this.#policy }
  }

  /** Closing the repository, or one of the stores, aborts the work and waits for it. */
  #call<T>(stores: Datastore[], options: CallOptions, work: (shelf: Shelf) => Promise<T>): Promise<T> {
    this.#closing.signal.throwIfAborted()
    const call = asMaintenance(stores, [options.signal, this.#closing.signal], (signal) =>
      work(new Shelf(this.#turns, { signal }, this.#store.traits.maxValueBytes)).finally(() => this.#turns.release()),
    ).finally(() => this.#calls.delete(call))
    this.#calls.add(call)
    return call
  }
}

/** Opens a store that was never opened, by an empty read. Unlike `store.open`, that throws for one that was closed. */
async function open(store: Datastore, options: OpenOptions): Promise<void> {
  await store.getMany([], options)
}
