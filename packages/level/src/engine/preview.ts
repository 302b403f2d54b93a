import { type Awaitable, ReadOnlyError } from '#core'
import { corruptError, isLossy } from '../folder/damage.js'
import { inspect } from '../folder/inspect.js'
import { translate } from './database.js'
import type { Settings } from './engine.js'
import { Session } from './session.js'

/** Reads a store as it would open, without starting LevelDB in its folder. Nothing is done before the first read. */
export class Preview {
  readonly #folder: string
  readonly #settings: Settings
  #session: Promise<Session> | undefined

  constructor(folder: string, settings: Settings) {
    this.#folder = folder
    this.#settings = settings
  }

  use<T>(work: (session: Session) => Awaitable<T>): Promise<T> {
    this.#session ??= this.#open().catch((error: unknown) => {
      throw translate(error, this.#settings.path)
    })
    return this.#session.then(work)
  }

  async close(): Promise<void> {
    await this.#session?.then((session) => session.close()).catch(() => {})
  }

  async #open(): Promise<Session> {
    const { path, verifyBytes } = this.#settings
    const inspection = await inspect(this.#folder, { verifyBytes })
    const lossy = inspection.damage.filter(isLossy)
    if (!lossy.every(({ kind }) => kind === 'table')) throw corruptError(path, lossy, 'Nothing was changed.')
    return Session.view(inspection, path, new ReadOnlyError(`${path}: a dry run takes no writes.`))
  }
}
