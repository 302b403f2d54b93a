import type { Awaitable, CallOptions } from '#core'
import type { StoreType } from '../spec/store-spec.js'

/** Options of `migrateStore`. */
export interface MigrateOptions extends CallOptions {
  /** As for `openStore`. They serve the old spec too. */
  types?: Readonly<Record<string, StoreType>> | undefined
  /** The path of the spec that wrote the data, for a folder that does not remember it. */
  from?: string | undefined
  /** Make the plan, with all its checks, and change nothing. */
  dryRun?: boolean | undefined
  /** Keep the old back ends. One whose folder the new stack takes is renamed, as `data` to `data.old`. */
  keepOld?: boolean | undefined
  /** No process uses the store. It has to be said for a back end that cannot tell, such as a server. */
  appStopped?: boolean | undefined
  /** Where the new stack cannot expire a key that has a deadline, keep it for ever. Without it: `UnsupportedError`. */
  ignoreDeadlines?: boolean | undefined
  /** Awaited once the plan has passed its checks, before anything changes. It may throw to call the migration off. */
  onPlan?: ((plan: MigrationPlan) => Awaitable<void>) | undefined
  onProgress?: ((progress: MigrationProgress) => void) | undefined
}

/** What a migration is to do, or did. */
export interface MigrationPlan {
  /** Keys are copied to new back ends. */
  movesData: boolean
  /** In sentences. */
  steps: string[]
  /** What does not arrive as it was, such as a journal's history. */
  warnings: string[]
  /** The keys that are copied, and their size with their values. */
  entries: number
  bytes: number
  /** An estimate for each disk or server that gets data. */
  room: { where: string; neededBytes: number; freeBytes?: number }[]
  /** The old back ends that are not deleted. They still hold the data, as the old stack stored it. */
  leftBehind: string[]
}

/** How far a migration has come. It reads the old store three times. */
export interface MigrationProgress {
  phase: 'plan' | 'copy' | 'verify'
  entries: number
  totalEntries?: number | undefined
}
