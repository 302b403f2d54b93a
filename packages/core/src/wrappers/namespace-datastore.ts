import { type Datastore, LimitError, TransformingDatastore } from '../framework.js'
import {
  type Bounds,
  addPrefix,
  checkStore,
  declarationsOf,
  declare,
  invalid,
  isUnder,
  normalizePrefix,
  quote,
  utf8Length,
} from '../kit.js'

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
    const base = declarationsOf(this)
    declare(this, { link: () => ({ ...base.link?.(0), label: normal || '/', prefixes: { outer: '', inner: normal } }) })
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
}
