import type { Blockstore, InputPair, Pair } from 'interface-blockstore'
import { DeleteFailedError, GetFailedError, HasFailedError, NotFoundError, PutFailedError } from 'interface-store'
import { CID } from 'multiformats/cid'
import * as raw from 'multiformats/codecs/raw'
import { concatUint8Arrays, isUint8Array } from 'uint8array-extras'
import { type CallOptions, type Datastore, InvalidKeyError, LimitError } from '#core'
import { invalid, kindOf } from '#kit'
import { Adapter, type IpfsLifecycle, failingAs, ownOptions } from './adapter.js'
import { keyOfMultihash, multihashOfKey } from './block-keys.js'
import { type Source, pipelined } from './pipelined.js'

/** An interface-blockstore, for Helia. Helia 7 never stops its blockstore, so the app closes it, or its store. */
export interface IpfsBlockstore extends Blockstore, IpfsLifecycle {}

/**
 * The store as an interface-blockstore. A block's key is `/` and its multihash in upper-case base32, as in Kubo, so
 * CIDs that differ only in version or codec name the same block. To verify blocks, pass a `ContentAddressedDatastore`.
 */
export function toIpfsBlockstore(store: Datastore): IpfsBlockstore {
  return new BlockstoreAdapter(store)
}

class BlockstoreAdapter extends Adapter implements IpfsBlockstore {
  has(cid: CID, options?: CallOptions): Promise<boolean> {
    return failingAs(HasFailedError, options, () => this.store.has(keyOf(cid), ownOptions(options)))
  }

  async *get(cid: CID, options?: CallOptions): AsyncGenerator<Uint8Array> {
    const block = await failingAs(GetFailedError, options, () => this.store.get(keyOf(cid), ownOptions(options)))
    if (!block) throw new NotFoundError(`Block ${cid.toString()} was not found.`)
    yield block
  }

  async put(cid: CID, bytes: InputPair['bytes'], options?: CallOptions): Promise<CID> {
    await failingAs(PutFailedError, options, async () => {
      const key = keyOf(cid)
      const block = isUint8Array(bytes) ? bytes : await join(bytes, this.store.traits.maxValueBytes, options?.signal)
      await this.store.put(key, block, ownOptions(options))
    })
    return cid
  }

  delete(cid: CID, options?: CallOptions): Promise<void> {
    return failingAs(DeleteFailedError, options, () => this.store.delete(keyOf(cid), ownOptions(options)))
  }

  async *getMany(source: Source<CID>, options?: CallOptions): AsyncGenerator<Pair> {
    for await (const cid of source) {
      options?.signal?.throwIfAborted()
      yield { cid, bytes: this.get(cid, options) }
    }
  }

  putMany(source: Source<InputPair>, options?: CallOptions): AsyncGenerator<CID> {
    return pipelined(source, options?.signal, ({ cid, bytes }) => this.put(cid, bytes, options))
  }

  deleteMany(source: Source<CID>, options?: CallOptions): AsyncGenerator<CID> {
    return pipelined(source, options?.signal, (cid) => this.delete(cid, options).then(() => cid))
  }

  /** Reads a block only when its bytes are asked for: Helia's `gc` wants just the CIDs, also of damaged blocks. */
  async *getAll(options?: CallOptions): AsyncGenerator<Pair> {
    for await (const key of this.store.queryKeys({ ordered: false }, ownOptions(options))) {
      const multihash = multihashOfKey(key)
      if (!multihash) continue
      const cid = CID.createV1(raw.code, multihash)
      yield { cid, bytes: this.get(cid, options) }
    }
  }
}

function keyOf(cid: CID): string {
  if (!isUint8Array((cid as Partial<CID> | undefined)?.multihash?.bytes)) {
    throw new InvalidKeyError(`A block's key must be a CID, not ${kindOf(cid)}.`)
  }
  return keyOfMultihash(cid.multihash)
}

/** A block that comes in pieces. It stops reading as soon as the block is too large. */
async function join(pieces: Source<Uint8Array>, maxBytes: number, signal?: AbortSignal): Promise<Uint8Array> {
  const kept: Uint8Array[] = []
  let size = 0
  for await (const piece of pieces) {
    signal?.throwIfAborted()
    if (!isUint8Array(piece)) throw invalid('Each piece of a block', 'a Uint8Array', piece)
    size += piece.length
    if (size > maxBytes) throw new LimitError(`The block is over this store's limit of ${maxBytes} bytes.`)
    // The source may fill the same buffer again.
    kept.push(new Uint8Array(piece))
  }
  return concatUint8Arrays(kept, size)
}
