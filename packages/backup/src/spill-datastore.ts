import { randomUUID } from 'node:crypto'
import { mkdir, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import type { OpenOptions } from '#core'
import { LevelDatastore } from '#level'

/** A store in a private temporary folder. Like any store it opens at its first call, so most backups never make it. */
export class SpillDatastore extends LevelDatastore {
  readonly #folder: string

  constructor() {
    const folder = join(tmpdir(), `cairnstore-spill-${randomUUID()}`)
    super(folder)
    this.#folder = folder
  }

  /** Closes the store and deletes its folder. */
  async remove(): Promise<void> {
    await this.close().finally(() => rm(this.#folder, { recursive: true, force: true }))
  }

  protected override async _open(options: OpenOptions): Promise<void> {
    await mkdir(this.#folder, { recursive: true, mode: 0o700 })
    await super._open(options)
  }
}
