import PQueue from 'p-queue'
import { checkStore } from '../datastore/arguments.js'
import type { CallOptions, Datastore, OpenOptions } from '../datastore/datastore.js'
import type { Lifecycle } from '../datastore/lifecycle.js'
import { LimitError } from '../errors.js'
import { Gate } from '../lock/gate.js'
import { InFlight } from '../lock/in-flight.js'

/** The most stores that may lie on top of each other. */
export const MAX_STACK_DEPTH = 64

/** Work that `close` aborts and awaits. */
export interface Maintenance {
  abort(reason: unknown): void
  ended: Promise<void>
}

const members = new WeakMap<Datastore, Member>()
let created = 0

/** What the framework keeps about one store, however many stacks it is a member of. */
export class Member {
  readonly store: Datastore
  readonly children: readonly Member[]
  readonly gate = new Gate()
  readonly maintenance = new Set<Maintenance>()
  /** Absent for a hand-written store, which sees to its own. */
  lifecycle: Lifecycle | undefined
  /** The open wrappers on top of this store. */
  readonly parents = new Set<Member>()
  /** How many of them are calling its `open` right now. */
  parentsOpening = 0
  /** Counted only once a child may stay open after this store, since a child that closes waits for its own. */
  writesToShared: InFlight | undefined

  /** Children are made before their parents, so a falling number is one order for all locks, parents first. */
  readonly #number = created++
  readonly #depth: number
  #jobQueue: PQueue | undefined

  constructor(store: Datastore, children: readonly Member[]) {
    this.#depth = children.reduce((deepest, child) => Math.max(deepest, child.#depth), 0) + 1
    if (this.#depth > MAX_STACK_DEPTH) throw tooDeep()
    this.store = store
    this.children = children
    members.set(store, this)
  }

  get jobQueue(): PQueue {
    return (this.#jobQueue ??= new PQueue({ concurrency: 1 }))
  }

  /** This store and all beneath it, once each, in lock order. */
  subtree(): Member[] {
    const found = new Set<Member>([this])
    for (const member of found) for (const child of member.children) found.add(child)
    return [...found].sort((a, b) => b.#number - a.#number)
  }

  /** Makes another object stand for this store. */
  alias(view: Datastore): void {
    members.set(view, this)
  }

  /** Opens the store on a parent's behalf. */
  async openFor(parent: Member, options: OpenOptions): Promise<void> {
    this.parentsOpening++
    const held = this.parents.has(parent)
    this.parents.add(parent)
    this.noteSharing(parent)
    try {
      await this.store.open(options)
    } catch (error) {
      if (!held) this.parents.delete(parent)
      throw error
    } finally {
      this.parentsOpening--
    }
  }

  /** Called when the store gets another holder: the app, or the parent `newcomer`. */
  noteSharing(newcomer?: Member): void {
    if (!this.#isShared()) return
    // From the third parent on, the earlier ones know already, and there may be thousands.
    const unaware = newcomer && this.parents.size > 2 ? [newcomer] : this.parents
    for (const parent of unaware) parent.writesToShared ??= new InFlight()
  }

  /** Ends a parent's hold, and closes the store unless another parent or the app still wants it. */
  async closeFor(parent: Member, options?: CallOptions): Promise<void> {
    const last = this.parents.has(parent) && !this.#isShared()
    this.parents.delete(parent)
    if (!last) return
    if (this.lifecycle) return this.lifecycle.closeWith(options)
    await this.gate.drain()
    if (this.parents.size === 0) await this.store.close()
  }

  #isShared(): boolean {
    return this.parents.size > 1 || this.lifecycle?.openedByApp === true
  }
}

/** The store's member. A hand-written store gets one when it is first seen. */
export function memberOf(store: Datastore, depth = 1): Member {
  const known = members.get(store)
  if (known) return known
  checkStore('The store', store)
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
