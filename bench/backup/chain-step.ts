// One step with a chain of backups: saves a store as the last link, or restores all the links into it.

import { backup, restore } from 'cairnstore/backup'
import { backupStack } from './backup-stack.js'
import { report } from '../child-process.js'

const [step, folder = '', ...chain] = process.argv.slice(2)
const store = backupStack(folder)
await store.open()
await report(async () => {
  const running =
    step === 'restore' ? restore(chain, store) : backup(store, chain.at(-1) ?? '', { base: chain.slice(0, -1) })
  return (await running).bytes
})
await store.close()
