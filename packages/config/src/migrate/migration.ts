import { join } from 'node:path'
import { type Datastore, InvalidArgumentError, LockedError } from '#core'
import { declaredIndexes, manageIndexes } from '#indexes'
import { checkWhole, messageOf, quote, refuseMissing } from '#kit'
import { writeWhole } from '../folders.js'
import { holderIn, share } from '../sharing.js'
import { buildOwnSpec } from '../spec/own-spec.js'
import type { SpecFile } from '../spec/spec-file.js'
import type { Stack, Variation } from '../spec/stack-builder.js'
import { APPLIED_NAME } from './names.js'
import { type Part, describePart, holdsData, partsOf } from './parts.js'
import type { ProgressFile } from './progress-file.js'
import type { MigrateOptions, MigrationPlan } from './types.js'

/** These back ends admit several processes, but can still tell whether another one has them open. */
const KNOW_THEIR_USERS = ['sqlite', 'lmdb']

/** The way from one spec to another, and the steps of it that move no data. */
export class Migration {
  readonly directory: string
  readonly from: SpecFile
  readonly to: SpecFile
  readonly file: ProgressFile
  readonly options: MigrateOptions
  before: Part[] = []
  after: Part[] = []

  constructor(directory: string, from: SpecFile, to: SpecFile, file: ProgressFile, options: MigrateOptions) {
    this.directory = directory
    this.from = from
    this.to = to
    this.file = file
    this.options = options
  }

  build(which: 'old' | 'new', variation?: Variation): Promise<Stack> {
    return buildOwnSpec(this.directory, which === 'old' ? this.from : this.to, this.options.types, variation)
  }

  /** Builds both stacks, and says what becomes of their indexes. */
  async compare(plan: MigrationPlan): Promise<void> {
    const [old, next] = [await this.build('old'), await this.build('new')]
    this.before = partsOf(old)
    this.after = partsOf(next)
    const [was, is] = [old, next].map(({ store }) => declaredIndexes(store).spellings) as [string[], string[]]
    const nameOf = (spelling: string): string => quote((JSON.parse(spelling) as { name: string }).name)
    for (const spelling of was) if (!is.includes(spelling)) plan.steps.push(`Drop the index ${nameOf(spelling)}.`)
    for (const spelling of is) if (!was.includes(spelling)) plan.steps.push(`Build the index ${nameOf(spelling)}.`)
  }

  /**
   * Opens the old stack to read, and keeps writers out. Throws if one is there, or may be.
   *
   * @param isPartial - Some of its back ends are left out.
   */
  async openAlone(old: Stack, isPartial = false): Promise<void> {
    const { signal, appStopped, dryRun } = this.options
    const cannotTell = ({ home, layer }: Part): boolean =>
      layer.shared !== false && !KNOW_THEIR_USERS.includes(home.type)
    const blind = this.before.filter(holdsData).find(cannotTell)
    if (blind && !appStopped && !dryRun) {
      throw new InvalidArgumentError(
        `This change needs the app stopped, and ${blind.home.name} cannot tell whether the app is running. ` +
          'Nothing was changed. Stop every process that uses the store, and pass appStopped: true (--app-stopped).',
      )
    }
    try {
      const guest = await holderIn(this.directory, { signal })
      await guest?.close()
      if (guest) throw new LockedError(`${this.directory} is held by a running process.`)
      await old.store.open({ signal, readOnly: true, alone: true, acceptLayout: isPartial })
    } catch (cause) {
      if (!(cause instanceof LockedError)) throw cause
      const message = `This change needs the app stopped. Nothing was changed. Stop it, and run again. ${messageOf(cause)}`
      throw new LockedError(message, { cause })
    }
    await checkWhole(old.store, { signal })
    // Wrappers that the app adds in code are in neither spec, and their data would not come through whole.
    await refuseMissing(old.store, () => true, { signal })
  }

  /** For stacks that differ in nothing that the layout records, which a running app need not stop for. */
  async changeIndexes(plan: MigrationPlan): Promise<void> {
    const { signal, dryRun } = this.options
    await this.options.onPlan?.(plan)
    if (dryRun) return
    const stack = await this.build('new')
    const { definitions: add, spellings: drop } = declaredIndexes(stack.store)
    const store = await this.#reach(stack).catch((error: unknown) => {
      if (!(error instanceof LockedError)) throw error
      if (add.length > 0)
        plan.warnings.push('The app has the store to itself, so its indexes change when it next opens it.')
    })
    try {
      const states = store ? await manageIndexes(store, add.length > 0 ? { add, drop } : {}, { signal }) : []
      for (const { name, state, problem } of states) {
        const step = `Drop the index ${quote(name)}.`
        if (state === 'dropped' && !plan.steps.includes(step)) plan.steps.push(step)
        if (problem && state !== 'dropped') plan.warnings.push(`The index ${quote(name)} is not complete. ${problem}`)
      }
    } finally {
      await store?.close()
    }
    await this.#putInForce()
  }

  /** For a stack whose data stays where it is, while a journal, indexes or an empty mount come or go. */
  async restack(plan: MigrationPlan): Promise<void> {
    const { signal, dryRun } = this.options
    await this.options.onPlan?.(plan)
    if (dryRun) return
    const { store } = await this.build('new', { skipped: ['readonly'] })
    await store.open({ signal, acceptLayout: true })
    try {
      const { spellings: drop } = declaredIndexes(store)
      await manageIndexes(store, { drop }, { signal })
    } finally {
      await store.close()
    }
    await this.#putInForce()
  }

  /** Says what changes above the back ends that stay. */
  describeKept(kept: ReadonlySet<string>, plan: MigrationPlan): void {
    const hasHistory = ({ wrappers }: Part): boolean => wrappers.some(({ kind }) => kind === 'history')
    for (const part of this.before.filter(({ home }) => kept.has(home.id))) {
      const next = this.after.find(({ home }) => home.id === part.home.id) as Part
      const isSame = describePart(part) === describePart(next)
      plan.steps.push(
        `Keep the data of ${describePart(part)} where it is${isSame ? '' : `, as ${describePart(next)}`}.`,
      )
      if (hasHistory(part) && !hasHistory(next)) {
        plan.warnings.push(`The history and the head of the journal above ${part.home.name} are dropped.`)
      }
    }
  }

  async #reach(stack: Stack): Promise<Datastore> {
    const { signal } = this.options
    const guest = await holderIn(this.directory, { signal })
    if (guest) return guest
    const store = stack.shared ? await share(this.directory, stack, {}, { isCommand: true }) : stack.store
    await store.open({ signal, createIfMissing: false })
    return store
  }

  async #putInForce(): Promise<void> {
    await writeWhole(join(this.directory, APPLIED_NAME), this.to.text)
    if (this.file.progress) await this.file.forget()
  }
}
