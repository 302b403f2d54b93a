import { stat } from 'node:fs/promises'
import { DatastoreError, InvalidArgumentError } from '#core'
import { unlessGone } from '#disk'
import { quote } from '#kit'
import { withChain } from './chain.js'

interface Reading {
  signal: AbortSignal
  identities: readonly string[] | undefined
}

/** Refuses to have a backup with no keys replace this file, unless that is known to have none either. */
export async function checkNothingToLose(path: string, reading: Reading): Promise<void> {
  if (!(await unlessGone(stat(path)))?.size) return
  const hasKeys = await startsWithKey(path, reading).catch((error: unknown) => {
    reading.signal.throwIfAborted()
    // It is incremental, damaged, or encrypted to someone else.
    if (error instanceof DatastoreError) return undefined
    throw error
  })
  if (hasKeys === false) return
  throw new InvalidArgumentError(
    `The store has no keys, and the backup in ${quote(path)} ${hasKeys ? 'has' : 'may have'} some, so it was not replaced. ` +
      'Check that this is the right store. If it is, pass allowEmpty: true (--allow-empty).',
  )
}

function startsWithKey(path: string, reading: Reading): Promise<boolean> {
  return withChain([path], { ...reading, twice: false }, async (chain) => {
    for await (const [first] of chain.items(reading.signal)) if (first) return first.key !== ''
    return false
  })
}
