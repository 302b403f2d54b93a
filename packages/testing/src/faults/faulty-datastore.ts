import {
  type BatchOptions,
  type CallOptions,
  type Datastore,
  type Entry,
  type OpenOptions,
  type Operation,
  type Range,
  type ReadOptions,
  WrappingDatastore,
} from '#core'
import { type WriteMethod, abortable, drive, entryOf, forwardWrite, keysOf } from '#kit'
import { ArmedFault, type Fault, type FaultyCall, type InjectedFault } from './fault.js'

type Value = Uint8Array | undefined

/**
 * Fails, delays or corrupts chosen calls, to show what the stores and the app above it do then. A delayed call keeps
 * its place in call order, and jobs and `close` wait for it, as they would for a slow disk.
 */
export class FaultyDatastore extends WrappingDatastore {
  #faults: ArmedFault[] = []

  constructor(child: Datastore) {
    super(child, { type: 'faulty' })
    drive(this, {
      get: async (key, options) => {
        const struck = await this.#disturb('get', [key], options)
        return spoil(struck, key, await this.child.get(key, options))
      },
      getMany: async (keys, options) => {
        const struck = await this.#disturb('getMany', keys, options)
        const values = await this.child.getMany(keys, options)
        return keys.map((key, index) => spoil(struck, key, values[index]))
      },
      has: (key, options) => this.#disturb('has', [key], options).then(() => this.child.has(key, options)),
      sync: (options) => this.#disturb('sync', [], options).then(() => this.child.sync(options)),
      write: (operations, options, method) => this.#write(operations, options, method),
      scan: (range, options) => this.#scan(range, options),
    })
  }

  /** Puts a fault in force. Where several strike one call, all delay and corrupt it, and the oldest fails it. */
  inject(fault: Fault): InjectedFault {
    const armed = new ArmedFault(fault)
    this.#faults = [...this.#faults.filter(({ spent }) => !spent), armed]
    return armed
  }

  /** Removes every fault. */
  heal(): void {
    for (const fault of this.#faults.splice(0)) fault.remove()
  }

  protected override async _open(options: OpenOptions): Promise<void> {
    await this.#disturb('open', [], options)
  }

  /** Delays and fails the call as its faults say. Returns them, for what it reads. */
  async #disturb(call: FaultyCall, keys: readonly string[], options: CallOptions): Promise<ArmedFault[]> {
    const struck = this.#faults.filter((fault) => fault.strikes(call, keys))
    const failing = await hold(struck, options)
    if (failing) throw failing.error(call)
    return struck
  }

  async #write(given: readonly Operation[], options: BatchOptions, method: WriteMethod): Promise<void> {
    const struck = this.#faults.filter((fault) => fault.strikes(method, keysOf(given)))
    const failing = await hold(struck, options)
    const operations = given.map((each) =>
      each.type === 'put' ? { ...each, value: spoil(struck, each.key, each.value) } : each,
    )
    if (!failing) return forwardWrite(this.child, operations, options, method)
    const applied = operations.slice(0, failing.fault.applied ?? 0)
    if (applied.length > 0) await forwardWrite(this.child, applied, options, method)
    throw failing.error(method)
  }

  async *#scan(range: Range, options: ReadOptions): AsyncGenerator<Entry[], void> {
    const atStart = await this.#disturb('scan', [], options)
    for await (const chunk of this.child.scan(range, options)) {
      let entries: Entry[] = []
      for (const { key, value, expiresAt } of chunk) {
        const struck = this.#faults.filter((fault) => fault.choosesKeys && fault.strikes('scan', [key]))
        if (struck.length > 0) {
          yield entries
          entries = []
          const failing = await hold(struck, options)
          if (failing) throw failing.error('scan')
        }
        entries.push(entryOf(key, spoil([...atStart, ...struck], key, value), expiresAt))
      }
      yield entries
    }
  }
}

/** Waits out the delays, and returns the fault that fails the call, if one does. */
async function hold(struck: readonly ArmedFault[], { signal }: CallOptions): Promise<ArmedFault | undefined> {
  for (const { delay } of struck.map(({ fault }) => fault)) {
    if (delay === undefined) continue
    let timer: ReturnType<typeof setTimeout> | undefined
    const over = typeof delay === 'number' ? new Promise((resolve) => (timer = setTimeout(resolve, delay))) : delay
    await abortable(Promise.allSettled([over]), signal).finally(() => clearTimeout(timer))
  }
  return struck.find(({ fault }) => fault.fail)
}

/** The value, with a bit flipped if a fault says so. An empty one has no bit to flip, and gains a byte. */
function spoil<T extends Value>(struck: readonly ArmedFault[], key: string, value: T): T | Uint8Array {
  if (!value || !struck.some((each) => each.fault.corrupt && each.chooses(key))) return value
  const spoiled = value.length > 0 ? new Uint8Array(value) : new Uint8Array(1)
  const middle = spoiled.length >> 1
  spoiled[middle] = (spoiled[middle] as number) ^ 1
  return spoiled
}
