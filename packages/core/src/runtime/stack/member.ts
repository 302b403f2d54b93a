import type { Awaitable } from '../../async/promises.js'
import { checkStore } from '../../contract/arguments.js'
import type { CallOptions, Datastore, Entry, OpenOptions, Range, ReadOptions } from '../../contract/datastore.js'
import type { Declarations } from '../../contract/declarations.js'
import { LimitError, ReadOnlyError, UnsupportedError } from '../../contract/errors.js'
import { Gate } from '../lock/gate.js'
import { InFlight } from '../lock/in-flight.js'
import type { JobQueue } from '../lock/ticket.js'
import type { RecentWrites } from './recent-writes.js'

/** The most stores that may lie on top of each other. */
export const MAX_STACK_DEPTH = 64

/** Work that `close` aborts and awaits. */
interface Maintenance {
  abort(reason: unknown): void
  ended: Promise<void>
}

/** What the rest of the runtime needs of a store's `Lifecycle`, which says what each of these is. */
export interface OpenState {
  readonly isOpen: boolean
  readonly wanted: 'new' | 'open' | 'closed'
  readonly openedByApp: boolean
  readonly onlyOpensChildren: boolean
  readonly closers: Set<() => Awaitable<unknown>>
  closedError(): Error
  checkOpen(): void
  openIfNew(options: OpenOptions): void
  ready(options: OpenOptions): Promise<void>
  closeWith(options: CallOptions | undefined): Promise<void>
}

/** Every store of a base class has this property, so that another copy of the package can tell it from a hand-written one. */
export const BRAND = Symbol.for('cairnstore.store')

const members = new WeakMap<Datastore, Member>()
const NO_DECLARATIONS = Object.freeze({})
let created = 0

/**
 * What the framework keeps about one store, however many stacks it is a member of. It counts its open parents and does
 * not refer to them, so one that is never closed can be collected. It is then still counted: when a store closes does
 * not depend on the collector.
 */
export class Member {
  readonly store: Datastore
  readonly children: readonly Member[]
  readonly gate = new Gate()
  readonly maintenance = new Set<Maintenance>()
  /** Absent for a hand-written store, which sees to its own. */
  lifecycle: OpenState | undefined
  declared: Readonly<Declarations> = NO_DECLARATIONS
  /** It was last opened with `readOnly`. */
  readOnly = false
  /** For a snapshot: the stack that it was taken of, and options that read any store in that stack as of the snapshot. */
  snapshotOf: { stack: Datastore; at(options: CallOptions): ReadOptions } | undefined
  /** It lies beneath a wrapper that may copy stored keys between its children, as a mirror does. */
  takesCopies = false
  /** Set only while a restore into the store is unfinished, so that a whole one pays nothing. */
  restoring:
    | { check(keys: readonly string[]): void; scan(range: Range, scan: Datastore['scan']): AsyncIterable<Entry[]> }
    | undefined
  /** Children are made before their parents, so a falling number is one order for all locks, parents first. */
  readonly number = created++
  /** How many wrappers on top of this store are calling its `open` right now. */
  parentsOpening = 0
  /** How many wrappers anywhere above it are opening or closing right now. */
  changingAbove = 0
  /**
   * The writes in flight that it handed straight to a child. They are counted only if a child may stay open after this
   * store closes, since a child that closes waits for its writes itself.
   */
  writesToShared: InFlight | undefined
  /** Kept only once a cache has asked. */
  recentWrites: RecentWrites | undefined
  /** Kept only once a watcher has read here. */
  watchers: { written(operations: readonly { key: string }[]): void; wakeAll(): void } | undefined
  /** What `stackOf` has worked out, until the store next opens or closes. */
  description: object | undefined
  /** The top of the stack in which `findOnly` found it. */
  foundThrough: WeakRef<Member> | undefined
  /** Hears of each wrapper that is built anywhere above it. */
  onWrapped: ((wrapper: Member) => void) | undefined
  /** The type of a wrapper that states none. It is the name of a class, which a minifier may change. */
  defaultType: string | undefined
  /** By their ids in a layout record: how many such wrappers are open above this back end. */
  wrappersAbove: Map<string, number> | undefined
  onWrappersAbove: (() => void) | undefined

  readonly #depth: number
  #jobQueue: JobQueue<Member> | undefined
  /** The children that this store holds open. */
  readonly #held = new Set<Member>()
  /** How many parents hold it open. */
  #holders = 0
  /** Those of them whose `close` was called. */
  #leaving: Set<Member> | undefined
  /**
   * The only parent that holds it open, if there is just one. That parent has to be told when a second holder comes.
   */
  #soleHolder: WeakRef<Member> | undefined
  /** The back ends that count this wrapper as open, each with its ids there. */
  #announced: Map<Member, Set<string>> | undefined

  constructor(store: Datastore, children: readonly Member[]) {
    this.#depth = children.reduce((deepest, child) => Math.max(deepest, child.#depth), 0) + 1
    if (this.#depth > MAX_STACK_DEPTH) throw tooDeep()
    this.store = store
    this.children = children
    members.set(store, this)
    if (children.length > 0) for (const member of this.subtree()) member.onWrapped?.(this)
  }

  get jobQueue(): JobQueue<Member> {
    return (this.#jobQueue ??= new Set())
  }

  /** This store and all beneath it, once each, in lock order. */
  subtree(): Member[] {
    const found = new Set<Member>([this])
    for (const member of found) for (const child of member.children) found.add(child)
    return [...found].sort((a, b) => b.number - a.number)
  }

  checkWritable(): void {
    if (this.readOnly) throw new ReadOnlyError('The store was opened read-only. Nothing was changed.')
  }

  /** Has a back end count this wrapper among those that are open above it, until `withdraw`. */
  announceTo(backEnd: Member, id: string): void {
    const ids = (this.#announced ??= new Map<Member, Set<string>>()).get(backEnd) ?? new Set()
    if (ids.has(id)) return
    this.#announced.set(backEnd, ids.add(id))
    backEnd.#countAbove(id, 1)
  }

  /**
   * Takes back what `announceTo` said. Reads that this wrapper handed on may still be waiting at the gate of a store
   * that stays open, so the withdrawal queues behind them.
   */
  withdraw(): void {
    const announced = this.#announced
    if (!announced) return
    this.#announced = undefined
    const beneath = this.subtree().slice(1)
    const goOn = (): void => {
      const held = beneath.splice(0, beneath.findIndex(({ gate }) => gate.isHeld) + 1).pop()
      if (held) return void held.gate.inTurn(undefined, goOn)
      for (const [backEnd, ids] of announced) for (const id of ids) backEnd.#countAbove(id, -1)
    }
    goOn()
  }

  #countAbove(id: string, change: number): void {
    const counts = (this.wrappersAbove ??= new Map<string, number>())
    const before = counts.get(id) ?? 0
    if (before + change === 0) counts.delete(id)
    else counts.set(id, before + change)
    if (before === 0 || !counts.has(id)) this.onWrappersAbove?.()
  }

  /** Makes another object stand for this store. */
  alias(view: Datastore): void {
    members.set(view, this)
  }

  /** Opens the store on a parent's behalf. */
  async openFor(parent: Member, options: OpenOptions): Promise<void> {
    this.parentsOpening++
    const added = this.holdFor(parent)
    try {
      await this.store.open(options)
    } catch (error) {
      if (added) this.#letGo(parent)
      throw error
    } finally {
      this.parentsOpening--
    }
  }

  /** Keeps the store open for a parent. False if that one holds it already. */
  holdFor(parent: Member): boolean {
    if (parent.#held.has(this)) return false
    parent.#held.add(this)
    this.#holders++
    this.#noteWish(parent)
    this.noteSharing()
    if (this.#isShared()) parent.writesToShared ??= new InFlight()
    else this.#soleHolder = new WeakRef(parent)
    return true
  }

  /** Called when the store gets another holder: the app, or a parent. */
  noteSharing(): void {
    const first = this.#soleHolder?.deref()
    if (first) first.writesToShared ??= new InFlight()
    this.#soleHolder = undefined
  }

  /** Called when `lifecycle.wanted` has changed. */
  noteWanted(): void {
    for (const child of this.#held) child.#noteWish(this)
  }

  /** This store, whose `close` was called, and those beneath that will close with it. */
  closingWith(): Set<Member> {
    const closing = new Set<Member>([this])
    // For each store that a closing one holds: how many of those have yet to be told to close.
    const untold = new Map<Member, number>()
    for (const member of this.subtree()) {
      const going = (untold.get(member) ?? -Infinity) + (member.#leaving?.size ?? 0)
      if (going === member.#holders && !member.lifecycle?.openedByApp) closing.add(member)
      if (!closing.has(member)) continue
      const count = member.lifecycle?.wanted === 'closed' ? 0 : 1
      for (const child of member.#held) untold.set(child, (untold.get(child) ?? 0) + count)
    }
    return closing
  }

  /** Ends a parent's hold, and closes the store unless another parent or the app still wants it. */
  async closeFor(parent: Member, options?: CallOptions): Promise<void> {
    const shared = this.#isShared()
    if (!this.#letGo(parent) || shared) return
    if (this.lifecycle) return this.lifecycle.closeWith(options)
    await this.gate.drain()
    if (this.#holders === 0) await this.store.close()
  }

  #letGo(parent: Member): boolean {
    if (!parent.#held.delete(this)) return false
    this.#holders--
    this.#leaving?.delete(parent)
    this.#soleHolder = undefined
    return true
  }

  #noteWish(parent: Member): void {
    if (parent.lifecycle?.wanted === 'closed') (this.#leaving ??= new Set()).add(parent)
    else this.#leaving?.delete(parent)
  }

  #isShared(): boolean {
    return this.#holders > 1 || this.lifecycle?.openedByApp === true
  }
}

/** The store's member. A hand-written store gets one when it is first seen. */
export function memberOf(store: Datastore, depth = 1): Member {
  const known = members.get(store)
  if (known) return known
  checkStore('The store', store)
  if (BRAND in store) {
    throw new UnsupportedError(
      `The ${store.traits.type} store comes from another copy of cairnstore, whose locks this one cannot take. ` +
        'Make cairnstore a peer dependency of its package. If that package is linked, link the same cairnstore into it. ' +
        'For the command, run the one that is installed beside that package, with npx cairnstore.',
    )
  }
  if (depth > MAX_STACK_DEPTH) throw tooDeep()
  const { children } = store as { children?: unknown }
  return new Member(
    store,
    Array.isArray(children) ? children.map((child: Datastore) => memberOf(child, depth + 1)) : [],
  )
}

function tooDeep(): LimitError {
  return new LimitError(`A stack may be at most ${MAX_STACK_DEPTH} stores deep.`)
}
