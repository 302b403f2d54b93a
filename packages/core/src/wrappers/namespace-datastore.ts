import { checkStore, invalid } from '../datastore/arguments.js'
import type { Datastore } from '../datastore/datastore.js'
import { isUnder, normalizePrefix, utf8Length } from '../datastore/keys.js'
import { type Bounds, addPrefix, stripPrefix } from '../datastore/ranges.js'
import { LimitError, quote } from '../errors.js'
import { type Link, linkTo } from '../stack/hooks.js'
import { TransformingDatastore, keepsEntries } from './transforming-datastore.js'

/** A view of one subtree: in the namespace `/app`, the key `/x` is the child's `/app/x`. */
export class NamespaceDatastore extends TransformingDatastore {
  readonly #prefix: string

  constructor(child: Datastore, prefix: string) {
    checkStore('A wrapped store', child)
    if (typeof prefix !== 'string') throw invalid('prefix', 'a string', prefix)
    const normal = normalizePrefix(prefix)
    const maxKeyBytes = child.traits.maxKeyBytes - utf8Length(normal)
    if (maxKeyBytes < 2)
      throw new LimitError(`The prefix ${quote(prefix)} leaves no room for a key in the store beneath.`)
    super(child, { type: 'namespace', maxKeyBytes })
    this.#prefix = normal
  }

  protected override encodeKey(key: string): string {
    return this.#prefix + key
  }

  protected override decodeKey(stored: string): string | undefined {
    return isUnder(stored, this.#prefix) ? stored.slice(this.#prefix.length) : undefined
  }

  protected override encodeRange(range: Bounds): Bounds {
    return addPrefix(range, this.#prefix)
  }

  /** @internal */
  protected override [keepsEntries](): boolean {
    return true
  }

  /** @internal */
  override [linkTo](): Link {
    return { ...super[linkTo](), label: this.#prefix || '/', boundsOut: (bounds) => stripPrefix(bounds, this.#prefix) }
  }
}
