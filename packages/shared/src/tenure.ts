import type { Server } from 'node:net'
import type { FolderLock } from '#disk'
import type { MeetingPlace } from './meeting-place.js'

const LOOK_EVERY_MS = 250

type Seen = Awaited<ReturnType<MeetingPlace['look']>>

/** A holder's lock and socket. It makes them anew if they are deleted, as by a cleaner of temporary files. */
export class Tenure {
  readonly #place: MeetingPlace
  readonly #server: Server
  /** `undefined` once another process has the place. */
  #lock: FolderLock | undefined
  #ours: Seen | undefined
  #wasAmiss = false
  #looking: Promise<void> | undefined
  #timer: NodeJS.Timeout | undefined

  constructor(place: MeetingPlace, lock: FolderLock, server: Server) {
    this.#place = place
    this.#lock = lock
    this.#server = server
  }

  async listen(): Promise<void> {
    await this.#place.listen(this.#server)
    this.#ours = await this.#place.look()
  }

  /** @param onLost - Called if the lock was deleted, and another process has become the holder meanwhile. */
  keep(onLost: () => void): void {
    const look = async (): Promise<void> => {
      // The next look tries again.
      await this.#mend().catch(() => {})
      this.#looking = undefined
      if (this.#lock) return
      clearInterval(this.#timer)
      onLost()
    }
    this.#timer = setInterval(() => void (this.#looking ??= look()), LOOK_EVERY_MS).unref()
  }

  async end(): Promise<void> {
    clearInterval(this.#timer)
    await this.#looking
    this.#server.close()
    if (this.#lock) await this.#place.leave(this.#lock)
  }

  async #mend(): Promise<void> {
    const { directory, folder, hasSocket } = await this.#place.look()
    const hasLock = folder === this.#ours?.folder
    // If the store's directory was moved or deleted, its path is no longer ours, so nothing is made anew there.
    const isAmiss = directory === this.#ours?.directory && !(hasLock && hasSocket)
    // Act only the second time that something is missing, since the whole store may be in the middle of a delete.
    const isDue = isAmiss && this.#wasAmiss
    this.#wasAmiss = isAmiss
    if (!isDue) return
    if (!hasLock) {
      const old = this.#lock
      this.#lock = await this.#place.lock(false)
      await old?.release()
      if (!this.#lock) return
      this.#ours = await this.#place.look()
    }
    // Guests that are connected stay so.
    this.#server.close()
    await this.listen()
  }
}
