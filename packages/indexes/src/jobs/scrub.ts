import { CorruptError, type JobOptions, type JobResult } from '#core'
import {
  Findings,
  STEP_BYTES,
  type Slice,
  boundsOfPrefix,
  intersect,
  isEmpty,
  messageOf,
  quote,
  rangeAfter,
  upToDate,
} from '#kit'
import { find } from '../catalog.js'
import { type Definition, spell, stemOf } from '../definitions.js'
import { decodeStanding } from '../format.js'
import { Stride } from '../stride.js'
import { audit } from '../totals/audit.js'
import { completeEntries, weedEntries } from '../upkeep/compare.js'
import type { Writer } from '../upkeep/writer.js'
import { build } from './build.js'
import { KEYS_PER_STEP, type Turn, firstKeys } from './steps.js'

const PHASES = ['build', 'records', 'entries', 'totals'] as const

/** Where a slice stopped: the index's place (see `inOrder`), the phase, and the last key done, without the root. */
type Position = [place: string, phase: number, after?: string]

/** Sorts the definitions by their "place": the name, followed by the spelling if several indexes have that name. */
function inOrder(all: readonly Definition[]): [place: string, definition: Definition][] {
  const isShared = ({ name }: Definition): boolean => all.filter((other) => other.name === name).length > 1
  const placed = all.map((each): [string, Definition] => [each.name + (isShared(each) ? `\0${spell(each)}` : ''), each])
  return placed.sort(([a], [b]) => (a < b ? -1 : 1))
}

/** One run of `scrub`. For each index it finishes the build, and then goes over the records, the entries and the sums. */
export class Scrub {
  readonly #writer: Writer
  readonly #turn: Turn
  readonly #slice: Slice
  readonly #options: JobOptions
  readonly #findings = new Findings()
  readonly #notes: string[] = []
  #done = 0

  constructor(writer: Writer, turn: Turn, slice: Slice, options: JobOptions) {
    this.#writer = writer
    this.#turn = turn
    this.#slice = slice
    this.#options = options
  }

  async run(): Promise<JobResult> {
    const { catalog } = this.#writer
    const options = this.#options
    await this.#turn(async () => {
      await catalog.load(options)
      if (catalog.damage) this.#findings.add({ message: catalog.damage.message, repaired: !options.dryRun })
      if (!options.dryRun) await this.#writer.register(options)
    })
    const { from, prefix } = this.#slice
    const start = from === undefined ? undefined : (JSON.parse(from) as Position)
    const stored = catalog.indexes.map(({ definition }) => definition)
    const unstored = catalog.isPending ? catalog.wanted.filter((each) => !find(catalog.indexes, each)) : []
    for (const [place, definition] of inOrder([...stored, ...unstored])) {
      if (start && place < start[0]) continue
      if (isEmpty(intersect(boundsOfPrefix(prefix), boundsOfPrefix(stemOf(definition))))) continue
      if (await this.#scrub(definition, start?.[0] === place ? start : [place, 0])) break
    }
    return { findings: this.#findings.toArray(), ...(this.#notes.length > 0 && { notes: this.#notes }) }
  }

  /** True if the slice is over. */
  async #scrub(definition: Definition, [place, first, from]: Position): Promise<boolean> {
    const { name } = definition
    try {
      for (let phase = first; phase < PHASES.length; phase++) {
        if (PHASES[phase] === 'records' && !(await this.#isSwept(definition))) {
          this.#notes.push(`The index ${quote(name)} is not built yet, so it was not compared with its records.`)
          return false
        }
        for await (const { bytes, after } of this.#steps(definition, phase, phase === first ? from : undefined)) {
          if (await this.#slice.step(bytes, JSON.stringify([place, phase, ...(after ? [after] : [])]))) return true
        }
      }
    } catch (error) {
      // The store beneath is scrubbed next, and reports this damage itself.
      if (!(error instanceof CorruptError)) throw error
      this.#notes.push(
        `The index ${quote(name)} was not compared whole. Scrub again after the repair. ${messageOf(error)}`,
      )
    }
    return false
  }

  async #isSwept(definition: Definition): Promise<boolean | undefined> {
    const { catalog, child } = this.#writer
    const index = find(catalog.indexes, definition)
    return index && !index.isOutdated && decodeStanding(await child.get(index.root, upToDate(this.#options))).swept
  }

  async *#steps(
    definition: Definition,
    phase: number,
    from?: string,
  ): AsyncGenerator<{ bytes: number; after?: string }> {
    const [writer, options] = [this.#writer, this.#options]
    const stride = new Stride(KEYS_PER_STEP, this.#slice.isPaced ? STEP_BYTES : undefined)
    if (PHASES[phase] === 'build') {
      if (options.dryRun) return
      for await (const bytes of build(writer, [definition], this.#turn, options, stride)) yield { bytes }
      return void writer.catalog.setbacks.delete(spell(definition))
    }
    if (PHASES[phase] === 'totals') return yield* this.#checkSums(definition, from)
    for (let after = from; ;) {
      const step = await this.#turn(() =>
        writer.run(options, async (draft, conflicts) => {
          const index = find(writer.catalog.indexes, definition)
          if (!index) return { flaws: [], count: 0, bytes: 0, after: undefined }
          const root = PHASES[phase] === 'entries' ? index.root : ''
          const all = root
            ? boundsOfPrefix(root)
            : intersect(boundsOfPrefix(stemOf(definition)), boundsOfPrefix(this.#slice.prefix))
          const rest = after === undefined ? all : intersect(all, rangeAfter({}, root + after))
          const limit = stride.keys(conflicts)
          const { keys, flaws } = root
            ? await weedEntries(draft, index, await firstKeys(writer.child, rest, limit, options))
            : await completeEntries(draft, [index], await draft.loadFirst(rest, limit))
          draft.hasFindings = flaws.length > 0
          stride.learn(keys.length, draft.bytes)
          return { flaws, count: keys.length, bytes: draft.bytes, after: keys.at(-1)?.slice(root.length) }
        }),
      )
      if ((after = step.after) === undefined) return
      for (const { key, message, repaired } of step.flaws) {
        this.#findings.add({ key, message, repaired: repaired && !options.dryRun })
      }
      options.onProgress?.({ done: (this.#done += step.count) })
      yield { bytes: step.bytes, after }
    }
  }

  async *#checkSums(definition: Definition, from?: string): AsyncGenerator<{ bytes: number; after: string }, void> {
    const index = definition.totals && find(this.#writer.catalog.indexes, definition)
    if (!index) return
    for await (const { wrong, bytes, after } of audit(this.#writer, index, this.#turn, this.#options, from)) {
      // It leaves out the groups' values, which may be personal.
      const message = `The index ${quote(definition.name)} has ${wrong === 1 ? 'a total that is' : `${wrong} totals that are`} wrong.`
      if (wrong > 0) this.#findings.add({ message, repaired: !this.#options.dryRun })
      yield { bytes, after }
    }
  }
}
