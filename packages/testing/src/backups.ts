import { backup, restore } from '#backup'
import { allFinished, declarationsOf, fenceOf, routesOf } from '#kit'
import { same } from './conformance/assertions.js'
import { entriesFor, holds, numberedKeys, put, puts, remove } from './conformance/data.js'
import { needsSnapshots } from './conformance/needs.js'
import type { Check } from './conformance/trial.js'

export const backupChecks: Check[] = [
  {
    name: 'one taken beside writes restores its instant into a new store, and no record shows',
    needs(trial) {
      const stores = routesOf(trial.store).flatMap(({ store, isBackEnd }) => (isBackEnd ? [store] : []))
      if (stores.some((store) => declarationsOf(store).remote))
        return 'a store that stands for a stack takes no restore'
      const isCramped = stores.some((store) => store.traits.maxKeyBytes < fenceOf(store).key.length)
      return isCramped ? "a back end's keys are too short for the marker of a restore" : needsSnapshots(trial)
    },
    async run(trial) {
      const { store } = trial
      const keys = ['/a/日', ...numberedKeys(trial.count(40))]
      const file = `${(await trial.place('backup')).location}/backup`
      const entries = entriesFor(keys, 'saved')
      await trial.fill(keys)
      const before = store.batch(puts(entries))
      const saving = backup(store, file, { plaintext: true })
      await allFinished<unknown>([before, saving, store.batch([...keys.map(remove), put('/later', 'later')])])
      same((await saving).entries, entries.length, 'The number of entries in the backup')
      await store.close()
      await restore(file, await trial.build('restored'))
      await holds(trial.store, entries, 'of the restored store')
    },
  },
]
