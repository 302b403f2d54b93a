import { createHash, randomBytes } from 'node:crypto'
import { join } from 'node:path'
import type { Datastore } from 'cairnstore'
import { type Cost, measureChild } from '../child-process.js'
import { inTempFolder } from '../harness.js'
import { backupStack, fill } from './backup-stack.js'

/** Backs a store up, rewrites every hundredth value, backs up the difference, and restores the two. */
export function measureChain(bytes: number): Promise<Record<'full' | 'incremental' | 'restore', Cost>> {
  return inTempFolder(async (folder) => {
    const [original, copy] = [join(folder, 'original'), join(folder, 'copy')]
    const chain = [join(folder, 'full'), join(folder, 'incremental')] as const
    const store = backupStack(original)
    await fill(store, bytes)
    await store.close()
    const full = await measureChild('backup/chain-step', 'backup', original, chain[0])

    await store.open()
    let index = 0
    for await (const { key, value } of store.query()) {
      if (index++ % 100 === 0) await store.put(key, randomBytes(value.length))
    }
    const expected = await digestAndClose(store)
    const incremental = await measureChild('backup/chain-step', 'backup', original, ...chain)

    const restore = await measureChild('backup/chain-step', 'restore', copy, ...chain)
    if ((await digestAndClose(backupStack(copy))) !== expected) throw new Error('The restored chain is not the store.')
    return { full, incremental, restore }
  })
}

async function digestAndClose(store: Datastore): Promise<string> {
  const hash = createHash('sha256')
  for await (const { key, value } of store.query()) hash.update(`${key} ${value.length} `).update(value)
  await store.close()
  return hash.digest('hex')
}
