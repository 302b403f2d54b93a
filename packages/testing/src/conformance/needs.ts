import {
  type Awaitable,
  isCheckedDatastore,
  isGCDatastore,
  isPersistentDatastore,
  isScrubbedDatastore,
  snapshot,
} from '#core'
import { declarationsOf } from '#kit'
import { succeedsUnless } from './assertions.js'
import { remove } from './data.js'
import type { Trial } from './trial.js'

/** What a check needs of a store. Gives the reason if the store's traits or capabilities rule the check out. */
export type Need = (trial: Trial) => Awaitable<string | undefined>

const JOB_GUARDS = [isCheckedDatastore, isScrubbedDatastore, isGCDatastore]

export const needsAtomicBatch: Need = ({ store }) =>
  store.traits.atomicBatch ? undefined : 'the store does not claim atomicBatch'

export const needsDurable: Need = ({ store }) =>
  store.traits.durable ? undefined : 'the store does not claim to be durable'

export const needsJob: Need = ({ stack }) =>
  stack.some((store) => JOB_GUARDS.some((guard) => guard(store))) ? undefined : 'no store has a job'

export const needsDiskUsage: Need = ({ stack }) =>
  stack.some(isPersistentDatastore) ? undefined : 'no store has diskUsage'

export const needsBaseClass: Need = ({ handWritten }) =>
  handWritten ? 'a store extends neither base class' : undefined

/** Only a bare back end declares these. A wrapper, such as a cache, may keep state that no other instance sees. */
export const needsShared: Need = ({ store }) => {
  const { checksExpect, shared = checksExpect } = declarationsOf(store)
  return shared ? undefined : 'the store is not a bare back end that declares shared or checksExpect'
}

export const needsLock: Need = (trial) =>
  declarationsOf(trial.store).shared === false ? needsDurable(trial) : 'the store does not declare shared: false'

export const needsExpect: Need = async ({ store, mayRefuseExpect: may }) => {
  const probe = (): Promise<void> => store.batch([remove('/k')], { expect: [{ key: '/l', value: undefined }] })
  return !may || (await succeedsUnless('ERR_UNSUPPORTED', probe())) ? undefined : 'the store refuses expect'
}

export const needsSnapshots: Need = async ({ store, mayRefuseSnapshots: may }) => {
  const probe = (): Promise<void> => snapshot(store).then((view) => view.close())
  return !may || (await succeedsUnless('ERR_UNSUPPORTED', probe())) ? undefined : 'the store refuses snapshots'
}
