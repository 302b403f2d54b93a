import { type Datastore, InvalidArgumentError, type OpenOptions, snapshot } from '#core'
import { type Remote, declarationsOf, stackOf } from '#kit'
import { Chain } from './chain.js'
import { type Compression, writeFrames } from './frames.js'
import { type Item, writeItems } from './items.js'
import { Spill } from './spill.js'
import { itemsOf, subjectOf } from './subject.js'

/** A full backup of one instant, which is read once, in either form. */
interface Origin {
  /** Resolves once the stack is open. */
  begun: Promise<unknown>
  bytes(count: { entries: number }): AsyncIterable<Uint8Array>
  items(): AsyncIterable<Item[]>
  close?(): Promise<void>
}

type OriginOptions = OpenOptions & { signal: AbortSignal; compression: Compression; maxBytes: number }

/** How much memory the old values of keys that change during a backup may take, before they go to disk. */
export const DEFAULT_MAX_BYTES = 16 * 1024 * 1024

/** Asks for the snapshot before it returns. It creates no store. */
export function originOf(store: Datastore, options: OriginOptions): Origin {
  const { remote } = declarationsOf(store)
  const wanted = { ...options, createIfMissing: false }
  return remote ? relayedOrigin(remote, wanted) : ownOrigin(store, wanted)
}

/** A store that stands for another process's stack knows whether that encrypts only once it is open. */
export function checkNoSecrets(store: Datastore): void {
  const path = stackOf(store).layers.find(({ encrypts }) => encrypts)?.path
  if (path === undefined) return
  throw new InvalidArgumentError(
    `The stack encrypts its values (in ${path}), and this backup would hold them in clear. Nothing was written. ` +
      'Give recipients (--recipient) to encrypt it, or pass plaintext: true (--plaintext).',
  )
}

function ownOrigin(store: Datastore, { compression, maxBytes, ...reading }: OriginOptions): Origin {
  const spill = new Spill()
  const taking = snapshot(store, { ...reading, maxBytes, spill: spill.store }).then((view) => subjectOf(view))
  taking.catch(() => {})
  async function* items(count?: { entries: number }): AsyncGenerator<Item[]> {
    yield* itemsOf(await taking, reading, count)
  }
  return {
    begun: taking,
    items,
    bytes: (count) => writeFrames(writeItems(items(count)), compression, 'full'),
    // The spill goes first, which spares the snapshot deleting its keys one by one.
    close: () =>
      spill.remove().finally(() =>
        taking.then(
          ({ view }) => view.close(),
          () => {},
        ),
      ),
  }
}

/** A backup that another process makes. */
function relayedOrigin(remote: Remote, options: OriginOptions): Origin {
  const making = remote.backup(options)
  making.catch(() => {})
  async function* bytes(count = { entries: 0 }): AsyncGenerator<Uint8Array> {
    for await (const piece of await making) {
      count.entries = piece.entries
      yield piece.bytes
    }
  }
  return {
    begun: making,
    bytes,
    items: () => new Chain([{ name: "The holder's backup", read: bytes }]).items(options.signal),
  }
}
