import { type Datastore, LockedError, type OpenOptions, WrappingDatastore } from '#core'
import { type FolderLock, lockFolder } from '#disk'
import { asDatastoreError, drive } from '#kit'

/**
 * Holds a Kubo repo's `repo.lock` for as long as anything beneath it is open. Kubo looks at no lock of a flatfs folder, and
 * takes this one before it touches any file.
 */
export class KuboLockDatastore extends WrappingDatastore {
  readonly #repo: string
  #lock: FolderLock | undefined

  constructor(child: Datastore, repo: string) {
    super(child, { type: 'kubo' })
    this.#repo = repo
    drive(this, {
      open: async (options, openAll) => {
        this.#lock ??= await this.#takeLock(options)
        await openAll(options)
      },
      close: (closeAll) =>
        closeAll().finally(async () => {
          await this.#lock?.release()
          this.#lock = undefined
        }),
    })
  }

  async #takeLock({ readOnly }: OpenOptions): Promise<FolderLock> {
    const lock = await lockFolder(this.#repo, 'repo.lock', { readOnly }).catch((error: unknown) => {
      throw asDatastoreError(error, this.#repo)
    })
    if (lock) return lock
    throw new LockedError(
      `The Kubo repo ${this.#repo} is in use. Stop Kubo, or whatever else holds its repo.lock. ` +
        'Processes that all open it with { shared: true } can use it at once.',
    )
  }
}
