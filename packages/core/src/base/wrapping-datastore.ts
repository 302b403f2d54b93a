import { type Awaitable, allFinished, attempt, ignore } from '../async/promises.js'
import { checkStore } from '../contract/arguments.js'
import type { CallOptions, Datastore, OpenOptions, Traits } from '../contract/datastore.js'
import { commonTraits, completeTraits } from '../contract/traits.js'
import { underLock } from '../runtime/hand-written.js'
import { memberOf } from '../runtime/stack/member.js'
import { checkPlacement } from '../runtime/stack/placement.js'
import { stackOf, whatItDoes } from '../runtime/stack/stack.js'
import { AbstractDatastore } from './abstract-datastore.js'
import { callsOf, openChild } from './drive.js'
import { announceItself, needsNoReview, openWithLayout } from './layout/opening.js'

/**
 * The base of every wrapper. Each method forwards to the same method of the child, so a wrapper overrides only what
 * it cares about and calls `super`, before any `await`, with the options that it got.
 *
 * It has no `check`, `scrub` or `gc`: the helpers find those through `children`. Overriding `put` does not see
 * `batch`. To see every key or value, extend `TransformingDatastore`; to take over calls, use `drive` of `cairnstore/kit`.
 */
export class WrappingDatastore<Child extends Datastore = Datastore> extends AbstractDatastore {
  readonly traits: Traits
  /** The stores directly beneath. They open and close with this one. */
  readonly children: readonly Child[]
  /** The first child, to which calls are forwarded. */
  readonly child: Child

  /**
   * @param child - One store, or several.
   * @param traits - Those left out are the weakest of the children's, and the type is the name of the class.
   */
  constructor(child: Child | readonly Child[], traits: Partial<Traits> = {}) {
    const given = (Array.isArray(child) ? child : [child]) as readonly Child[]
    for (const each of given) checkStore('A wrapped store', each)
    const children = Object.freeze(given.map(underLock))
    super(children, {
      open: (options) => this.#changing(() => this.#open(options)),
      reopen: (options) => openWithLayout(this, options, (passed) => this.#openChildren(passed)),
      close: (options) => this.#changing(() => this.#close(options)),
      onlyOpensChildren: () => !this._open && this.#opensAtOnce(),
      needsNoReview: () => needsNoReview(memberOf(this)),
      openedAtOnce: () => announceItself(memberOf(this)),
    })
    this.children = children
    this.child = children[0] as Child
    const inherited = commonTraits(children.map((each) => each.traits))
    this.traits = completeTraits(traits, { ...inherited, type: new.target.name || 'wrapper' })
    if (traits.type === undefined) memberOf(this).defaultType = this.traits.type
  }

  /** Runs once the children are open, before any call gets through. It works on `this.child`, not on `this`. */
  protected _open?(options: OpenOptions): Awaitable<void>

  /** Runs once the calls in flight have finished, before the children close. */
  protected _close?(): Awaitable<void>

  /**
   * Whether the wrapper may skip the full `open`. It may not if it opens its children in its own way, as a mirror does,
   * or if it might be misplaced, which `open` has to refuse.
   */
  #opensAtOnce(): boolean {
    const does = whatItDoes(memberOf(this))
    return (
      !does || (does === 'encodes the values' && !stackOf(this).layers.some(({ role }) => role && role !== 'journal'))
    )
  }

  async #openChildren(options: OpenOptions): Promise<void> {
    const { children, declared } = memberOf(this)
    checkPlacement(memberOf(this))
    for (const [index, child] of children.entries()) {
      if (children.length === 1 || declared.link?.(index).holds) continue
      for (const member of child.subtree()) member.takesCopies = true
    }
    const openAll = async (given: OpenOptions): Promise<void> => {
      for (const [index, { store }] of children.entries()) {
        await openChild(this, store, declared.link?.(index).readOnly ? { ...given, salvage: false } : given)
      }
    }
    await (callsOf(this).driver.open?.(options, openAll) ?? openAll(options))
    // Only now is it known what another process's stack has.
    checkPlacement(memberOf(this))
  }

  async #closeChildren(options: CallOptions | undefined): Promise<void> {
    const member = memberOf(this)
    const closeAll = (): Promise<void> =>
      allFinished(member.children.map((each) => each.closeFor(member, options))).then(ignore)
    try {
      await (callsOf(this).driver.close?.(closeAll) ?? closeAll())
    } finally {
      member.withdraw()
    }
  }

  async #changing(step: () => Promise<void>): Promise<void> {
    const beneath = memberOf(this).subtree().slice(1)
    for (const member of beneath) member.changingAbove++
    try {
      await step()
    } finally {
      for (const member of beneath) member.changingAbove--
    }
  }

  #open(options: OpenOptions): Promise<void> {
    let hasOpened = false
    const open = async (passed: OpenOptions, afterChildren: () => Promise<void>): Promise<void> => {
      await this.#openChildren(passed)
      await afterChildren()
      await this._open?.(options)
      hasOpened = true
    }
    const close = (): Promise<void> => (hasOpened ? this.#close(options) : this.#closeChildren(options)).catch(ignore)
    return openWithLayout(this, options, open, close)
  }

  #close(options: CallOptions | undefined): Promise<void> {
    return attempt(() => this._close?.()).finally(() => this.#closeChildren(options))
  }
}
