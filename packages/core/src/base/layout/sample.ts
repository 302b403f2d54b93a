import type { CallOptions, Datastore } from '../../contract/datastore.js'
import { CorruptError, IOError, UnsupportedError } from '../../contract/errors.js'
import { RECORDS_PREFIX, compareKeys } from '../../contract/keys.js'
import { recordsOf } from '../../contract/layout.js'
import { type Bounds, around, boundsOfPrefix } from '../../contract/ranges.js'
import { underLock } from '../../runtime/hand-written.js'
import { memberOf } from '../../runtime/stack/member.js'
import { type Route, keyAbove } from '../../runtime/stack/routes.js'
import { AbstractDatastore } from '../abstract-datastore.js'
import { spanOf, wrappersOn } from './places.js'

const SAMPLED_VALUES = 16
/** A wrapper that maps keys may find that most of its child's keys are not its own. */
const LISTED_KEYS = 256

/** `none`: there was no value to try. `later`: a wrapper must open before it can decode. */
type Verdict = 'decodes' | 'none' | 'later' | { error: unknown }

/**
 * Tries some stored values through the encoder at this step of the route. It asks the wrappers' hooks and not the wrappers,
 * so it runs before any of them has opened and written.
 *
 * @param opened - A wrapper that is not open yet, but whose `_open` has run.
 */
export async function sample(route: Route, step: number, options: CallOptions, opened?: Datastore): Promise<Verdict> {
  const steps = route.steps.slice(step)
  const encoders = steps.filter(({ link }) => link.transformsValues).map(({ parent }) => parent)
  if (encoders.some((each) => !AbstractDatastore.callsOf(each)?.driver.decode)) return 'decodes'
  if (encoders.some((each) => '_open' in each && each !== opened && !memberOf(each).lifecycle?.isOpen)) return 'later'

  const store = underLock(route.store)
  let failure: Verdict = 'none'
  let tried = 0
  for await (const key of candidates(store, route, step, options)) {
    const verdict = await decode(steps, key, await store.get(key, options).catch(unlessDamaged), options)
    if (verdict === 'decodes') return verdict
    if (failure === 'none') failure = verdict
    if (verdict !== 'none' && ++tried === SAMPLED_VALUES) break
  }
  return failure
}

/** The app's keys, and then the records of the wrappers above, which were written through the encoder too. */
async function* candidates(store: Datastore, route: Route, step: number, options: CallOptions): AsyncGenerator<string> {
  const span = spanOf(route.steps.slice(step).map(({ link }) => link))
  if (!span) return
  const list = (bounds: Bounds): Promise<string[] | undefined> =>
    store
      .queryKeys({ ...bounds, ordered: false, limit: LISTED_KEYS }, { ...options, withBlobs: true })
      .toArray()
      .catch(unlessDamaged)
  const wrappers = wrappersOn(route)
  const all = recordsOf(wrappers.map(({ entry }) => entry)).sort(compareKeys)
  for (const part of around(boundsOfPrefix(span.inner), all)) {
    yield* ((await list(part)) ?? []).filter((key) => !key.includes(`${RECORDS_PREFIX}/`))
  }
  const above = wrappers.filter((wrapper) => (wrapper.step ?? step) < step).map(({ entry }) => entry)
  for (const prefix of recordsOf(above)) yield* (await list(boundsOfPrefix(prefix))) ?? []
}

async function decode(
  steps: Route['steps'],
  storedKey: string,
  stored: Uint8Array | undefined,
  options: CallOptions,
): Promise<Verdict> {
  let key: string | undefined = storedKey
  let value = stored
  for (const step of steps.toReversed()) {
    try {
      key = keyAbove(step.link, key)
    } catch {
      return 'none'
    }
    if (key === undefined || !value) return 'none'
    if (!step.link.transformsValues) continue
    try {
      value = await AbstractDatastore.callsOf(step.parent)?.driver.decode?.(value, key, options)
    } catch (error) {
      options.signal?.throwIfAborted()
      if (error instanceof UnsupportedError || (error instanceof IOError && error.transient)) throw error
      // What fails further down is damaged, and says nothing of this encoder.
      return step === steps[0] ? { error } : 'none'
    }
  }
  return 'decodes'
}

/** What is damaged or half restored has to open, so that it can be mended. */
export function unlessDamaged(error: unknown): undefined {
  if (error instanceof CorruptError || (error instanceof IOError && !error.transient)) return undefined
  throw error
}
