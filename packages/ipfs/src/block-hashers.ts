import { identity } from 'multiformats/hashes/identity'
import type { MultihashDigest, MultihashHasher } from 'multiformats/hashes/interface'
import { sha1 } from 'multiformats/hashes/sha1'
import { sha256, sha512 } from 'multiformats/hashes/sha2'
import type { Awaitable } from '#core'
import { checkArray, invalid, sameValue } from '#kit'

/** The hash functions that blocks can be verified with. */
export class BlockHashers {
  readonly #byCode = new Map<number, MultihashHasher>()

  constructor(more: readonly MultihashHasher[]) {
    checkArray('hashers', more)
    for (const hasher of [identity, sha1, sha256, sha512, ...more]) {
      const given = hasher as Partial<MultihashHasher> | undefined
      if (typeof given?.code !== 'number' || typeof given.digest !== 'function') {
        throw invalid('Each of hashers', 'a multiformats hasher, with code and digest', hasher)
      }
      this.#byCode.set(hasher.code, hasher)
    }
  }

  knows(multihash: MultihashDigest): boolean {
    return this.#byCode.has(multihash.code)
  }

  /** Whether the bytes are known not to be those that the multihash names. */
  contradict(multihash: MultihashDigest, bytes: Uint8Array): Awaitable<boolean> {
    const hasher = this.#byCode.get(multihash.code)
    if (!hasher) return false
    // A multihash may hold just the start of a digest, but an identity hash holds the whole block.
    const length = hasher === identity ? Infinity : multihash.size
    const differs = ({ digest }: MultihashDigest): boolean => !sameValue(digest.subarray(0, length), multihash.digest)
    const actual = hasher.digest(bytes)
    return 'then' in actual ? actual.then(differs) : differs(actual)
  }
}
