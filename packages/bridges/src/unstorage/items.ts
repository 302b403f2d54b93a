import { type Driver, normalizeKey } from 'unstorage'
import { type Awaitable, CorruptError, IOError, InvalidArgumentError, type Operation, UnsupportedError } from '#core'
import { quote } from '#kit'
import { VERSION, VERSION_ITEM, decodeValue, encodeValue, nameOf } from './format.js'

/** How long to wait for another process that is in the middle of writing an item, or for a driver that fails to read. */
const REREAD_DELAYS_MS = [5, 20, 80, 320]

/** A store's items in a driver. It makes up for drivers that write in place, or that keep quiet about a failure. */
export class Items {
  readonly #driver: Driver
  /** The last call on each key that has one under way. */
  readonly #turns = new Map<string, Promise<unknown>>()

  constructor(driver: Driver) {
    this.#driver = driver
  }

  /** The fs drivers drop their writes in silence when they are read-only. */
  get writable(): boolean {
    const { setItem, removeItem } = this.#driver
    return Boolean(setItem && removeItem && !(this.#driver.options as { readOnly?: boolean } | undefined)?.readOnly)
  }

  async open(create: boolean): Promise<void> {
    const version = await this.#get(VERSION_ITEM)
    if (version === VERSION) return
    // An empty one is being written, or was as its writer died.
    if (version !== undefined && version !== '') {
      throw new UnsupportedError(
        `The driver's item ${VERSION_ITEM} holds ${quote(typeof version === 'string' ? version : JSON.stringify(version))}, ` +
          `and this release reads ${VERSION}. Nothing was changed. Upgrade cairnstore.`,
      )
    }
    if (!create) throw new InvalidArgumentError(`The driver holds no store: it has no item ${VERSION_ITEM}.`)
    await checked(this.#driver.setItem?.(VERSION_ITEM, VERSION, {}))
    if ((await untilFound(() => this.#get(VERSION_ITEM))) !== undefined) return
    throw new IOError(
      `The driver took the item ${VERSION_ITEM} and does not give it back, so it stores nothing. ` +
        'See whether its bucket, container or table exists.',
    )
  }

  /** The S3 driver takes writes for a bucket that is gone. One that evicts may have dropped just the version's item. */
  async checkStores(): Promise<void> {
    if ((await this.#get(VERSION_ITEM)) === undefined) await this.open(true)
  }

  /** Reads the keys of one listing. One that seems absent counts as deleted only if a later listing lacks it too. */
  readerOfListed(): (key: string) => Promise<Uint8Array | undefined> {
    let latest: Promise<Set<string>> | undefined
    return async (key) => {
      const value = await this.read(key)
      if (value) return value
      const look = async (): Promise<{ value?: Uint8Array } | undefined> => {
        const known = latest
        if (known && !(await known).has(nameOf(key))) return {}
        // The keys that are read together share a listing.
        if (latest === known) latest = this.names().then((names) => new Set(names.map(bare)))
        if (!(await latest)?.has(nameOf(key))) return {}
        const again = await this.read(key)
        return again && { value: again }
      }
      const found = await untilFound(look)
      if (found) return found.value
      throw unreadable(nameOf(key))
    }
  }

  async read(key: string): Promise<Uint8Array | undefined> {
    for (let tries = 0; ; tries++) {
      const item = await this.#inTurn(key, () => this.#get(nameOf(key)))
      try {
        return item === undefined ? undefined : decodeValue(key, item)
      } catch (error) {
        if (!(error instanceof CorruptError) || tries === REREAD_DELAYS_MS.length) throw error
        await new Promise((resolve) => setTimeout(resolve, REREAD_DELAYS_MS[tries]))
      }
    }
  }

  async write(operation: Operation): Promise<void> {
    const { key } = operation
    await this.#inTurn(key, () =>
      checked(
        operation.type === 'put'
          ? this.#driver.setItem?.(nameOf(key), encodeValue(key, operation.value), {})
          : this.#driver.removeItem?.(nameOf(key), {}),
      ),
    )
  }

  /** Every name in the driver, in no order, and some perhaps twice. */
  async names(): Promise<string[]> {
    const names = await checked(this.#driver.getKeys('', {}))
    const isWhole = names.some((name) => name.endsWith(VERSION_ITEM) && normalizeKey(name) === VERSION_ITEM)
    if (isWhole || (await this.#get(VERSION_ITEM)) === undefined) return names
    throw new IOError(
      `The driver's listing lacks the item ${VERSION_ITEM}, which it holds, so it may lack keys too. ` +
        'See whether the driver lags, cuts its listings short, or ignores its own folder.',
      { transient: true },
    )
  }

  /** Azure's drivers answer `null` when a read fails, so an item is absent only if `hasItem` agrees. */
  async #get(name: string): Promise<unknown> {
    const driver: Pick<Driver, 'getItem'> & Partial<Driver> = this.#driver
    const found = await untilFound(async () => {
      const item = (await checked(driver.getItem(name, {}))) ?? undefined
      return item === undefined && (await checked(driver.hasItem?.(name, {}))) ? undefined : { item }
    })
    if (found) return found.item
    throw unreadable(name)
  }

  /** Call order keeps a write apart from a `get`, but not from a scan's reads. */
  async #inTurn<T>(key: string, call: () => Promise<T>): Promise<T> {
    const turn = this.#turns.get(key)?.then(call, call) ?? call()
    this.#turns.set(key, turn)
    try {
      return await turn
    } finally {
      if (this.#turns.get(key) === turn) this.#turns.delete(key)
    }
  }
}

/** Some drivers leave a separator where they took their base off. */
export function bare(listed: string): string {
  return listed.replace(/^[:/]/, '')
}

/** Looks a few times, with growing pauses. `undefined` if nothing was found. */
async function untilFound<T>(look: () => Promise<T | undefined>): Promise<T | undefined> {
  for (const ms of REREAD_DELAYS_MS) {
    const found = await look()
    if (found !== undefined) return found
    await new Promise((resolve) => setTimeout(resolve, ms))
  }
  return look()
}

function unreadable(name: string): IOError {
  return new IOError(
    `The driver says that it has the item ${name}, and gives no value for it. Its reads may be failing. Try again.`,
    { transient: true },
  )
}

/** The fs drivers resolve with most of their errors, instead of rejecting. */
async function checked<T>(call: Awaitable<T>): Promise<T> {
  const result = await call
  if (result instanceof Error) throw result
  return result
}
