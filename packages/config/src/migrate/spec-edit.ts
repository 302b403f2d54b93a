import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { type Datastore, LayoutError, LockedError, type OpenOptions } from '#core'
import { findEntry } from '#core/internal'
import { unlessGone } from '#disk'
import { type LayoutEntry, RECORDS_PREFIX, layoutFactsOf, refuseMissing, routesOf, stackOf } from '#kit'
import { writeWhole } from '../folders.js'
import { buildOwnSpec } from '../spec/own-spec.js'
import { SpecFile } from '../spec/spec-file.js'
import type { Home, Stack } from '../spec/stack-builder.js'
import type { Types } from '../spec/store-spec.js'
import { APPLIED_NAME, MIGRATION_NAME } from './names.js'

type Options = OpenOptions & { types?: Types; dryRun?: boolean | undefined }

/** The spec that was last in force, if the folder remembers it. */
export function appliedSpec(directory: string): Promise<SpecFile | undefined> {
  return unlessGone(SpecFile.read(join(directory, APPLIED_NAME)))
}

/** Saves the spec as the one in force. Errors are ignored, so that a full or read-only disk fails no `open`. */
export function rememberSpec(directory: string, text: string): Promise<void> {
  return writeWhole(join(directory, APPLIED_NAME), text).catch(() => {})
}

/** A spec that is about to be opened, and is not the one that was last in force. */
export class SpecEdit {
  readonly #directory: string
  readonly #file: SpecFile
  readonly #options: Options
  /** The earlier stack, if it is known and can still be built. It has no encryption, whose secret may be gone. */
  readonly #before: Stack | undefined

  private constructor(directory: string, stack: Stack, before: Stack | undefined, options: Options) {
    this.#directory = directory
    this.#file = stack.spec?.file as SpecFile
    this.#options = options
    this.#before = before
  }

  /**
   * The edit of the stack's spec, or `undefined` if there is no spec or it is unchanged. It first deals with any
   * migration that was cut short.
   */
  static async of(directory: string, stack: Stack, options: Options): Promise<SpecEdit | undefined> {
    if (!stack.spec) return undefined
    if (existsSync(join(directory, MIGRATION_NAME))) {
      await (await import('./progress-file.js')).settleBeforeOpening(directory, stack.spec.file, options)
    }
    const applied = await appliedSpec(directory).catch(() => undefined)
    if (applied?.text === stack.spec.file.text) return undefined
    const before = applied && (await withoutSecrets(directory, applied, options.types).catch(() => undefined))
    return new SpecEdit(directory, stack, before, options)
  }

  /** Refuses a spec that gives up a back end with data for one without, which would open as an empty store. */
  async checkBeforeOpening(): Promise<void> {
    if (!this.#before || this.#options.acceptLayout) return
    const [before, now] = [this.#before, await withoutSecrets(this.#directory, this.#file, this.#options.types)]
    const [dropped, added] = [onlyIn(before, now), onlyIn(now, before)]
    if (dropped.length === 0 || added.length === 0) return
    const { signal } = this.#options
    const firstWithKeys = async (all: [Datastore, Home][]): Promise<Home | undefined> => {
      for (const [store, home] of all) {
        const isFilled = await holdsKeys(store, '', signal).catch((error) => error instanceof LockedError)
        if (isFilled) return home
      }
      return undefined
    }
    const full = (await firstWithKeys(added)) ? undefined : await firstWithKeys(dropped)
    signal?.throwIfAborted()
    if (!full) return
    throw new LayoutError(
      `The data of ${this.#directory} is in ${full.name}, and its spec now has ` +
        `${added.map(([, { name }]) => name).join(', ')}, which holds no data. Nothing was changed. To bring the ` +
        'data there, run cairnstore migrate. To begin with an empty store, run cairnstore init --accept-layout.',
    )
  }

  /**
   * Refuses a spec that has lost a recorded wrapper. The back end itself would refuse only at its first call, since an
   * app may still add wrappers in code.
   */
  async checkOpen(store: Datastore): Promise<void> {
    if (!this.#before) return
    const { types, store: before } = this.#before
    const had = stackOf(before).layers.flatMap((layer) => layoutFactsOf(layer)?.entries ?? [])
    const wasInSpec = (entry: LayoutEntry): boolean =>
      entry.type === 'encrypted' ? types?.has(entry.type) === true : findEntry(had, entry) !== undefined
    await refuseMissing(store, wasInSpec, this.#options)
  }

  async remember(): Promise<void> {
    if (!this.#options.readOnly && !this.#options.dryRun) await rememberSpec(this.#directory, this.#file.text)
  }
}

/** Whether a back end that is not open has keys beneath the prefix, other than wrappers' records. */
export async function holdsKeys(backEnd: Datastore, prefix: string, signal: AbortSignal | undefined): Promise<boolean> {
  await backEnd.open({ raw: true, signal })
  try {
    for await (const key of backEnd.queryKeys({ prefix, ordered: false }, { signal })) {
      if (!key.includes(`${RECORDS_PREFIX}/`)) return true
    }
    return false
  } finally {
    await backEnd.close()
  }
}

function withoutSecrets(directory: string, file: SpecFile, types: Types): Promise<Stack> {
  return buildOwnSpec(directory, file, types, { skipped: ['encrypted'] })
}

/**
 * The back ends that the other stack lacks. A mirror's sides are left out if one of them stays, since the mirror
 * rebuilds the others.
 */
function onlyIn(stack: Stack, other: Stack): [Datastore, Home][] {
  const others = new Set([...(other.spec?.homes.values() ?? [])].map(({ id }) => id))
  const all = routesOf(stack.store).flatMap(({ store, span }) => {
    const home = stack.spec?.homes.get(store)
    return home ? [{ store, home, point: span?.outer }] : []
  })
  const isGone = (point: string | undefined): boolean =>
    all.every((each) => each.point !== point || each.home.type === 'memory' || !others.has(each.home.id))
  return all.flatMap(({ store, home, point }) => (isGone(point) && !others.has(home.id) ? [[store, home]] : []))
}
