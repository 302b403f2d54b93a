import type { BatchOptions, CallOptions, Datastore, Entry, Operation, Range, ReadOptions, Watcher } from '#core'
import { type IndexRequest, type IndexRun, readIndex } from '#indexes'
import type { ChangesOptions, Message } from '#journal'
import {
  BytePool,
  type Driver,
  type WriteMethod,
  capturedBy,
  checkAtomic,
  forwardWrite,
  getEntries,
  markHonoured,
  onAbort,
  onDrop,
  preflight,
  rangeAfter,
} from '#kit'
import { type Asking, type Caller, type Handle, HandleLost, type Opened } from './caller.js'
import type { Holder } from './holder.js'
import { type SentOptions, sentOptions } from './protocol.js'

type Value = Uint8Array | undefined

/** What the driver needs to know of its store's place just now. */
export interface Seat {
  holder: Holder | undefined
  holderId: string | undefined
}

/** A shared store's calls. The holder's own go straight to the stack while nobody holds it; the rest are requests. */
export class SharedDriver implements Driver {
  readonly order = 'none'
  readonly #store: Datastore
  readonly #seat: Seat
  readonly #caller: Caller
  readonly #pool = new BytePool()
  readonly #watches = new WeakMap<Watcher, string>()
  /** While this process holds the stack, its gate lets only the calls of that work through. */
  #hold: Asking['hold']

  constructor(store: Datastore, seat: Seat, caller: Caller) {
    this.#store = store
    this.#seat = seat
    this.#caller = caller
  }

  get(key: string, options: ReadOptions): Promise<Value> {
    return this.#direct(options)?.get(key, options) ?? this.#read('get', key, options)
  }

  getMany(keys: readonly string[], options: ReadOptions): Promise<Value[]> {
    return this.#direct(options)?.getMany(keys, options) ?? this.#read('getMany', keys, options)
  }

  getEntries(keys: readonly string[], options: ReadOptions): Promise<(Entry | undefined)[]> {
    const stack = this.#direct(options)
    return stack ? getEntries(stack, keys, options) : this.#read('getEntries', keys, options)
  }

  has(key: string, options: ReadOptions): Promise<boolean> {
    return this.#direct(options)?.has(key, options) ?? this.#read('has', key, options)
  }

  readIndex(request: IndexRequest, options: ReadOptions): Promise<IndexRun | string[]> {
    const stack = this.#direct(options)
    return stack ? readIndex(stack, request, options) : this.#read('readIndex', request, options)
  }

  write(given: readonly Operation[], options: BatchOptions, method: WriteMethod): Promise<void> {
    const stack = this.#direct(options)
    // The transaction's scans may have gone as requests, so the stack cannot tell that they were its own.
    if (stack)
      return forwardWrite(stack, given, options.transaction ? { ...options, transaction: undefined } : options, method)
    let bytes = 0
    const operations = given.map((each) => {
      bytes += each.key.length + (each.type === 'put' ? each.value.length : 0)
      return each.type === 'put' ? { ...each, value: this.#pool.copy(each.value) } : each
    })
    return this.ask('write', [operations, sentOptions(options), method], {
      signal: options.signal,
      writes: true,
      bytes,
    })
  }

  sync(options: CallOptions): Promise<void> {
    return (
      this.#direct(options)?.sync(options) ?? this.ask('sync', [], { signal: options.signal, writes: true, bytes: 0 })
    )
  }

  preflight(operations: readonly Operation[], options: BatchOptions): void {
    if (this.#seat.holder) preflight(this.#seat.holder.stack, operations, options)
    else checkAtomic(this.#store.traits, operations, options)
  }

  async *scan(range: Range, options: ReadOptions): AsyncGenerator<Entry[], void> {
    const view = this.#viewOf(options)
    const { gte, lt, reverse, keysOnly, limit } = range
    // Only a scan in order can go on at the next holder, and the holder's own never has to.
    let rest: Range = { gte, lt, reverse, keysOnly, limit, ordered: this.#seat.holder ? range.ordered : true }
    // If a hold begins, the scan must continue as a request from its last key, which an unordered scan cannot do.
    const stack = range.ordered === false ? undefined : this.#direct(options)
    if (stack) {
      let isHeld = false
      for await (const chunk of stack.scan(range, options)) {
        const last = chunk.at(-1)?.key
        yield chunk
        if (last !== undefined) rest = rangeAfter(rest, last)
        if ((isHeld = !this.#direct(options))) break
      }
      if (!isHeld) return
    }
    for (let lostAt: string | undefined; ;) {
      let holderId: string | undefined
      try {
        for await (const chunk of this.stream<Entry[]>('scan', [rest, view?.id, lostAt, this.#sent(options)], {
          signal: options.signal,
          within: view,
        })) {
          holderId = this.#seat.holderId
          const last = chunk.at(-1)
          if (last) rest = rangeAfter(rest, last.key)
          yield chunk
        }
        return
      } catch (error) {
        if (!(error instanceof HandleLost) || view || this.#hold) throw error
        lostAt = holderId
      }
    }
  }

  /** Goes on at the next holder if the last message was a checkpoint. */
  async *changes(
    directory: string,
    { signal, from, prefix, live, deadlines, journal }: ChangesOptions & { journal?: string | undefined },
  ): AsyncGenerator<Message, void> {
    for (let count = 0, resumable = true; ;) {
      try {
        for await (const some of this.stream<Message[]>(
          'changes',
          [{ from, prefix, live, deadlines, journal }, directory],
          {
            signal,
          },
        )) {
          for (const message of some) {
            signal?.throwIfAborted()
            resumable = message.kind === 'checkpoint'
            if (message.kind === 'checkpoint') from = message.cursor.token
            yield { ...message, count: count++ }
          }
        }
        return
      } catch (error) {
        if (!(error instanceof HandleLost) || !resumable || this.#hold) throw error
      }
    }
  }

  /** Runs `run` while the whole stack is held for this process. Rejects if the hold was lost meanwhile. */
  async hold<T>(kind: 'exclusive' | 'traffic', { signal }: CallOptions, run: () => Promise<T>): Promise<T> {
    const outer = this.#hold
    if (outer && (outer.kind === 'exclusive' || kind === 'traffic')) return run()
    // The signal only stops the waiting. Work that is aborted may still have to tidy up.
    const waiting = new AbortController()
    const stopListening = onAbort(signal, (reason) => waiting.abort(reason))
    const hold = await this.begin('hold', [kind], { signal: waiting.signal }).finally(stopListening)
    this.#hold = { ...hold, kind }
    try {
      const result = await run()
      // It goes behind the calls that `run` did not await, and fails if the hold is gone.
      if (kind === 'exclusive') await this.ask('ping', [], { bytes: 0 })
      return result
    } finally {
      this.#hold = outer
      hold.end()
    }
  }

  ask<T>(method: string, args: unknown[], asking: Asking): Promise<T> {
    asking.hold = this.#hold
    return this.#caller.ask(method, args, asking)
  }

  begin<T>(method: string, args: unknown[], asking: Asking): Promise<Opened<T>> {
    return this.#caller.open<T>(method, args, { ...asking, hold: this.#hold })
  }

  /** The request is made at once. The holder's source ends with the iteration, the signal, or the garbage collector. */
  stream<T>(method: string, args: unknown[], asking: Asking): AsyncIterable<T> {
    const opening = this.begin<IteratorResult<T>>(method, args, asking)
    opening.catch(() => {})
    return this.#pull(opening, asking.signal)
  }

  async *#pull<T>(
    opening: Promise<Opened<IteratorResult<T>>>,
    signal: AbortSignal | undefined,
  ): AsyncGenerator<T, void> {
    const within = await opening
    const stopWatching = onDrop(within.end)
    try {
      for (let step = within.first; !step.done; step = await this.ask('next', [within.id], { signal, within })) {
        yield step.value
      }
    } finally {
      stopWatching()
      within.end()
    }
  }

  #direct(options: ReadOptions): Datastore | undefined {
    const { holder } = this.#seat
    return holder && !this.#hold && holder.door.holds === 0 && options.snapshot === undefined ? holder.stack : undefined
  }

  #read<T>(method: string, keys: unknown, options: ReadOptions): Promise<T> {
    const view = this.#viewOf(options)
    // The fields are spelt out, since spreading an object and adding fields costs a third of a guest's time in a get.
    return this.ask(method, [keys, view?.id, this.#sent(options)], {
      signal: options.signal,
      within: view,
      bytes: 0,
      hold: undefined,
    })
  }

  /**
   * The options to send with a read. Before a watcher's first read, it sends a `watch` request, which is answered when
   * the watcher is to wake, or fails when the holder ends.
   */
  #sent(options: ReadOptions): SentOptions | undefined {
    const { watcher } = options
    if (!watcher) return sentOptions(options)
    let watch = this.#watches.get(watcher)
    if (watch === undefined) {
      this.#watches.set(watcher, (watch = crypto.randomUUID()))
      const wake = (): void => watcher.wake()
      const within = { id: 0, epoch: this.#caller.epoch }
      this.ask('watch', [watch, watcher.pollMs], { signal: watcher.ended, within }).then(wake, wake)
    }
    return { ...sentOptions(options), watch }
  }

  #viewOf(options: ReadOptions): Handle | undefined {
    if (options.snapshot === undefined) return undefined
    markHonoured(options)
    return capturedBy(this.#store, options) as Handle
  }
}
