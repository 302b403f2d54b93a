import type { Datastore } from '../../contract/datastore.js'
import type { Span } from '../../contract/declarations.js'
import { UnsupportedError } from '../../contract/errors.js'
import { covers, isUnder } from '../../contract/keys.js'
import { quote } from '../../contract/messages.js'
import { type Member, memberOf } from './member.js'
import { type Layer, stackOf, whatItDoes } from './stack.js'

/** Where a `BlobDatastore` keeps its keys. */
export const BLOBS_PREFIX = '/.blobs'

/** A call of a store's own that writes, and so passes by the wrappers above that store. */
export type OwnWrite = 'A commit' | 'A rollback' | 'A blob write'

/** A wrapper that must not lie above a store. `lower` is described from `upper` down. */
interface Rule {
  holds: (upper: Layer, lower: Layer) => boolean
  /** It is refused at `open`, for this reason. */
  why?: string
  /** It is refused at this call, also if the upper wrapper was never opened. */
  at?: OwnWrite
}

const rewrites = ({ does }: Layer): boolean => does === 'encodes the values' || does === 'keeps several copies'
const shows = ({ span }: Layer, prefix: string): boolean =>
  span !== undefined && (covers(span.inner, prefix) || covers(prefix, span.inner))

const RULES: readonly Rule[] = [
  {
    holds: (upper, lower) => lower.role === 'indexes' && rewrites(upper),
    why: 'Indexes must see each write as the app made it.',
  },
  {
    holds: (upper, lower) => upper.does === 'keeps records of the data' && lower.does === 'records the writes',
    why: 'A rollback would pass it by.',
  },
  {
    holds: (upper, lower) => lower.role === 'blobs' && upper.role !== 'indexes' && shows(lower, BLOBS_PREFIX),
    why: 'Blobs would pass it by.',
    at: 'A blob write',
  },
  // These stacks are refused at the call and not at `open`, because stores exist that were written with expiry or
  // encryption above their journal.
  { holds: (_, lower) => lower.role === 'journal', at: 'A commit' },
  { holds: (upper, lower) => lower.role === 'journal' && upper.does !== 'encodes the values', at: 'A rollback' },
]

/** Every refusal advises this one order, which breaks no rule. */
const adviceFor = ({ type }: Layer): string =>
  `Move the ${type} wrapper down. From the top, the order is blobs, journal, indexes and other wrappers with records, ` +
  'cache, expiry, compression, encryption, mirror, checksum. To bring data to a new stack, use cairnstore migrate.'

/** Refuses a wrapper that may not lie above one of the stores beneath it. */
export function checkPlacement(wrapper: Member): void {
  if (!whatItDoes(wrapper)) return
  const [upper, ...beneath] = stackOf(wrapper.store).layers as [Layer, ...Layer[]]
  for (const lower of beneath) {
    // Both would keep their records under the same keys, and a lookup would find two indexes even past a namespace.
    const clashes = upper.role === 'indexes' || (lower.span?.outer === '' && !lower.span.inner)
    if (upper.recordsName && upper.recordsName === lower.recordsName && clashes) {
      throw new UnsupportedError(
        `One ${upper.type} wrapper cannot lie above another (${lower.path}). Keep one of them.`,
      )
    }
    const why = RULES.find((rule) => rule.why && rule.holds(upper, lower))?.why
    if (!why) continue
    throw new UnsupportedError(
      `The ${lower.type} wrapper cannot lie beneath the ${upper.type} wrapper, which ${upper.does} (${lower.path}). ` +
        `${why} ${adviceFor(upper)}`,
    )
  }
}

/**
 * For the constructor of a store whose own methods write. Returns a function to call before such a write, with its
 * keys, or with none if it may touch any key. That function throws if the write would bypass a wrapper that was built
 * above the store.
 */
export function guardOwnWrites(store: Datastore): (write: OwnWrite, keys?: readonly string[]) => void {
  const unseen: Member[] = []
  // Only what is said of a wrapper is kept, so that the wrapper can be collected.
  const refusals = new Map<string, { at: OwnWrite; prefix: string; message: string }>()
  const look = (): void => {
    for (const wrapper of unseen.splice(0)) {
      for (const [upper, lower] of layersBetween(wrapper, store)) {
        const message = `the ${upper.type} wrapper, which ${upper.does}. Nothing was changed. ${adviceFor(upper)}`
        const prefix = (lower.span as Span).inner
        for (const { at, holds } of RULES)
          if (at && holds(upper, lower)) refusals.set(at + prefix, { at, prefix, message })
      }
    }
  }
  // The wrapper's constructor has yet to declare its links.
  memberOf(store).onWrapped = (wrapper) => void (unseen.push(wrapper) === 1 && queueMicrotask(look))
  return (write, keys) => {
    look()
    for (const { at, prefix, message } of refusals.values()) {
      const key = keys?.find((each) => isUnder(each, prefix))
      if (at === write && (key ?? !keys))
        throw new UnsupportedError(`${write}${key ? ` of ${quote(key)}` : ''} would pass by ${message}`, { key })
    }
  }
}

function layersBetween(wrapper: Member, store: Datastore): [upper: Layer, lower: Layer][] {
  try {
    const layers = whatItDoes(wrapper) ? stackOf(wrapper.store).layers : []
    const reached = layers.filter(({ route, span }) => route.store === store && span && !route.steps[0]?.link.readOnly)
    return reached.map((lower) => [layers[0] as Layer, lower])
  } catch {
    // Its constructor failed half way, so nobody has it.
    return []
  }
}
