import type { Writable } from 'node:stream'
import { type Datastore, InvalidArgumentError } from '#core'
import { asMaintenance, checkCount, checkSelection, checkStore, checkType, quote } from '#kit'
import { verifyBase } from './base.js'
import { Chain, MAX_LINKS, checkChain } from './chain.js'
import { changesSince } from './changes.js'
import { checkDestination, writeTo } from './destination.js'
import { checkKeys, checkRecipients, encryptionTo } from './encryption.js'
import { COMPRESSIONS, type Compression, writeFrames } from './frames.js'
import { type Item, writeItems } from './items.js'
import { DEFAULT_MAX_BYTES, checkNoSecrets, originOf } from './origin.js'
import { type BackupSummary, checkProgressOptions, tellProgress } from './progress.js'
import { checkNothingToLose } from './replaced.js'
import { type BackupSource, openSources } from './source.js'
import type { VerifyOptions } from './verify.js'

/** Options of `backup`. */
export interface BackupOptions extends VerifyOptions {
  /**
   * Save only what differs from this full backup, or from this chain: a full one and then the incremental ones, oldest
   * first. With an empty list the backup is a full one.
   */
  base?: BackupSource | readonly BackupSource[] | undefined
  /** Default: `none`. */
  compression?: Compression | undefined
  /** How much memory the old values of keys that change meanwhile may take, before they go to disk. Default: 16 MiB. */
  maxBytes?: number | undefined
  /** Encrypt the backup to these age public keys, `age1...`. The identity of any one of them opens it. */
  recipients?: readonly string[] | undefined
  /** Save the values of a stack that encrypts in clear. A file is then readable by its owner alone. */
  plaintext?: boolean | undefined
  /** Let a backup with no keys replace a file that has some, or may have. Without it: `InvalidArgumentError`. */
  allowEmpty?: boolean | undefined
}

const OPTIONS = ['base', 'compression', 'maxBytes', 'recipients', 'identities', 'plaintext', 'allowEmpty']

/**
 * Saves the store as it is at the moment of the call, while it goes on serving reads and writes. A stack that
 * encrypts needs `recipients` or `plaintext`. A store that does not exist is refused, not created.
 *
 * @param destination - A file appears under its name only when it is complete and synced, and may replace an earlier
 * backup that is not in `base`, but nothing else. A stream is ended, or destroyed if the backup fails.
 */
export async function backup(
  store: Datastore,
  destination: string | Writable,
  options: BackupOptions = {},
): Promise<BackupSummary> {
  checkStore('The store', store)
  checkDestination(destination)
  checkProgressOptions(options)
  checkSelection('backup', options, OPTIONS)
  const {
    base = [],
    compression = 'none',
    maxBytes = DEFAULT_MAX_BYTES,
    allowEmpty = false,
    onProgress,
    ...rest
  } = options
  const { recipients: givenRecipients, identities: givenIdentities, plaintext = false, ...callOptions } = rest
  // The new backup will be a link too.
  const links = Array.isArray(base) && base.length === 0 ? undefined : checkChain('The base', base, MAX_LINKS - 1)
  checkCount('maxBytes', maxBytes)
  if (!COMPRESSIONS.includes(compression)) {
    throw new InvalidArgumentError(`compression must be ${COMPRESSIONS.map(quote).join(' or ')}.`)
  }
  const recipients = checkRecipients(givenRecipients, plaintext)
  const identities = checkKeys('identities', givenIdentities)
  checkType('allowEmpty', allowEmpty, 'boolean')

  // Nothing is awaited until the snapshot has been asked for.
  const ended = new AbortController()
  return asMaintenance([store], [options.signal, ended.signal], async (signal) => {
    const origin = originOf(store, { ...callOptions, signal, maxBytes, compression: links ? 'none' : compression })
    const chain = new Chain(openSources(links ?? [], { signal, twice: true }), { isBase: true, identities })
    const counts = { entries: 0, deleted: 0, unchanged: 0 }
    let bytes = 0
    const summary = (): BackupSummary => (links ? { ...counts, bytes } : { entries: counts.entries, bytes })
    const tell = (): void => tellProgress({ onProgress }, { phase: 'backup', ...summary() })

    async function* changes(given: BackupSource[]): AsyncGenerator<Item[]> {
      const verified = await verifyBase(chain, given, destination, { signal, onProgress })
      for await (const items of changesSince(verified, origin.items(), counts)) {
        // Much may be compared before a frame is full.
        tell()
        yield items
      }
    }
    async function* counted(all: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
      for await (const chunk of all) {
        bytes += chunk.length
        tell()
        yield chunk
      }
    }
    async function begin(): Promise<AsyncIterable<Uint8Array>> {
      const all = links ? writeFrames(writeItems(changes(links)), compression, 'incremental') : origin.bytes(counts)
      if (recipients) return counted((await encryptionTo(recipients))(all))
      if (!plaintext) await origin.begun.then(() => checkNoSecrets(store))
      return counted(all)
    }
    async function mayReplace(path: string): Promise<void> {
      if (!allowEmpty && counts.entries + counts.unchanged === 0) await checkNothingToLose(path, { signal, identities })
    }
    try {
      await writeTo(destination, begin, { signal, ownerOnly: plaintext, mayReplace })
      return summary()
    } finally {
      // The snapshot may still be waiting for a job, and the base may still be being read.
      ended.abort()
      await chain.close().finally(() => origin.close?.())
    }
  })
}
