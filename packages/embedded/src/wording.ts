import { CorruptError, type Finding, IOError, InvalidArgumentError, UnsupportedError } from '#core'
import { asDatastoreError, describeKeys, quote, successor } from '#kit'
import { type Coded, type Fault, VERSION, faultOf, isFull, noSpace } from './damage.js'
import type { Engine } from './engine.js'

const ADVICE = 'Restore a backup, or run scrub with salvage (`cairnstore scrub --salvage`) to keep the rest.'
const VALUE_ADVICE = 'Put it again, or delete it.'
const ROOM_ADVICE =
  'Free some space on it, and try again. A delete needs a little room. A salvage, or a gc with the option full, ' +
  'needs as much room as the live keys take.'
const SHOWN = 3

/** Puts one store's errors and findings in words. */
export class Wording {
  /** The folder, as it was given. */
  readonly path: string
  readonly #engine: Engine

  constructor(engine: Engine, path: string) {
    this.path = path
    this.#engine = engine
  }

  /** What the caller gets for an error of the engine or the system. */
  error(cause: unknown, signal?: AbortSignal): unknown {
    const { title, fileName } = this.#engine
    const fault = faultOf(cause)
    if (fault) return this.corrupt([fault])
    if (isFull(cause)) {
      return new IOError(`The disk of ${this.path} is full. No acknowledged write is lost. ${ROOM_ADVICE}`, {
        cause: noSpace(),
      })
    }
    const { format } = Object(cause) as Coded
    if (format === undefined) return asDatastoreError(cause, this.path, signal)
    if (format === 'foreign') {
      return new InvalidArgumentError(
        `${this.path}: ${fileName} is another program's ${title} file, not a store. It was not changed.`,
      )
    }
    return new UnsupportedError(
      `${this.path}: ${fileName} is in format ${format}, and this release reads ${VERSION}. ` +
        'It was not changed. Upgrade cairnstore.',
    )
  }

  /** @param consequence - A sentence on what the damage means for the call. */
  corrupt(faults: readonly Fault[], consequence?: string): Error {
    const parts = faults.slice(0, SHOWN).map((fault) => this.#describe(fault))
    if (consequence) parts.push(consequence)
    const advice = faults.every(({ inValue }) => inValue) ? VALUE_ADVICE : ADVICE
    return new CorruptError(`${this.path}: ${parts.join(' ')} ${advice}`, {
      key: faults[0]?.key,
      range: faults[0]?.range,
    })
  }

  /** A finding with a `file` tells a mirror that this side may give wrong answers, and must be salvaged. */
  unrepaired(fault: Fault): Finding {
    const { key, range, inValue } = fault
    const message = `${this.#found(fault)} ${inValue ? VALUE_ADVICE : ADVICE}`
    const where = { ...(key !== undefined && { key }), ...(range && { range }) }
    return { message, repaired: false, ...where, ...(!inValue && { file: this.#engine.fileName }) }
  }

  /**
   * @param lost - The fault's key is gone.
   * @param aside - Where the damaged files are.
   */
  salvaged(fault: Fault, lost: boolean, aside: string): Finding {
    const { key, range } = fault
    const loss = lost ? 'That key is lost. ' : range ? 'Those keys may be absent, stale or back after a delete. ' : ''
    return {
      ...this.unrepaired(fault),
      message: `${this.#found(fault)} ${loss}The store was salvaged, and its old files are in ${aside}.`,
      repaired: true,
      ...(lost && key !== undefined && { range: { gte: key, lt: successor(key) } }),
    }
  }

  /** Names no keys: a report shows them as its caller spells them. */
  #found({ problem }: Fault): string {
    return `${this.path}: ${this.#engine.fileName} ${problem}.`
  }

  #describe({ problem, key, range }: Fault): string {
    const where = key === undefined ? range && describeKeys(range) : `(key ${quote(key)})`
    return `${this.#engine.fileName} ${problem}${where ? ` ${where}` : ''}.`
  }
}
