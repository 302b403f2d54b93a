import { lstat } from 'node:fs/promises'
import { IOError } from '#core'
import { syncFolder, unlessGone } from '#disk'
import { messageOf } from '#kit'
import type { Folder } from './folder.js'

/** The link count of a folder with no subfolders, on the file systems that count links. */
const LEAF_LINKS = 2

/**
 * Syncs folders, and remembers a failure. The system reports one only once, and may have dropped the names, so no
 * later success can be trusted. A file can be written again, but a folder cannot.
 */
export class FolderSyncs {
  readonly #underWay = new Set<{ path: string; ended: Promise<unknown> }>()
  #failure: { path: string; cause: unknown } | undefined

  /** Throws once a sync has failed. */
  check(options?: { unapplied: true }): void {
    if (!this.#failure) return
    const { path, cause } = this.#failure
    throw new IOError(
      `Cannot sync the folder ${path}: ${messageOf(cause)}. Writes since the last sync may not outlast a power failure, ` +
        'and no more can be synced. Check the disk, open the store again, and repeat those writes.',
      { ...options, cause },
    )
  }

  async sync(path: string): Promise<void> {
    const ended = unlessGone(syncFolder(path)).catch((cause: unknown) => {
      // A folder that could not be opened has lost nothing.
      if ((cause as NodeJS.ErrnoException).syscall !== 'fsync') throw cause
      this.#failure ??= { path, cause }
    })
    const call = { path, ended }
    this.#underWay.add(call)
    await ended.finally(() => this.#underWay.delete(call))
    // Another sync of this folder may have been given the error, and not have returned yet.
    await Promise.allSettled([...this.#underWay].flatMap((other) => (other.path === path ? other.ended : [])))
    this.check()
  }
}

/** The shards, and the folders that long keys have in them. Listing a shard is slow, so it is spared where it can be. */
export async function* foldersIn(folder: Folder, signal: AbortSignal | undefined): AsyncGenerator<string[], void> {
  for await (const shards of folder.shards()) {
    yield shards
    for (const shard of shards) {
      if ((await unlessGone(lstat(folder.pathOf(shard))))?.nlink === LEAF_LINKS) continue
      for await (const listing of folder.walkShard(shard, signal)) if (listing.folder !== shard) yield [listing.folder]
    }
  }
}
