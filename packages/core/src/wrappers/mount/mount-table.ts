import { type Datastore, compareKeys } from '../../framework.js'
import { type Bounds, boundsOfPrefix, intersect, stripPrefix } from '../../kit.js'

export interface Mount {
  /** Normalized: empty for the root. */
  prefix: string
  store: Datastore
}

/** A run of keys that all belong to one mount. */
interface Segment {
  gte: string
  lt: string
  mount: Mount
}

/** Which mount owns which keys. */
export class MountTable {
  /** The only store, if that is mounted at the root. */
  readonly whole: Datastore | undefined
  readonly #byPrefix: Map<string, Mount>
  readonly #root: Mount | undefined
  /** The most segments in a prefix. A lookup costs this, however many mounts there are. */
  readonly #depth: number
  readonly #segments: Segment[] = []

  constructor(mounts: readonly Mount[]) {
    this.#byPrefix = new Map(mounts.map((mount) => [mount.prefix, mount]))
    this.#root = this.#byPrefix.get('')
    this.whole = mounts.length === 1 ? this.#root?.store : undefined
    this.#depth = mounts.reduce((most, { prefix }) => Math.max(most, prefix.split('/').length - 1), 0)

    // The owner can only change where a mount's keys start or end.
    const edges = [...new Set(mounts.flatMap(({ prefix }) => Object.values(boundsOfPrefix(prefix))))].sort(compareKeys)
    edges.forEach((gte, index) => {
      const lt = edges[index + 1]
      const mount = this.ownerOf(gte)
      if (lt !== undefined && mount) this.#segments.push({ gte, lt, mount })
    })
  }

  /** The mount with the longest prefix that the key lies beneath. */
  ownerOf(key: string): Mount | undefined {
    let owner = this.#root
    for (let depth = 0, end = 0; depth < this.#depth; depth++) {
      end = key.indexOf('/', end + 1)
      if (end === -1) break
      owner = this.#byPrefix.get(key.slice(0, end)) ?? owner
    }
    return owner
  }

  /** Splits the bounds by mount, in key order. Each part has its mount's prefix taken off. */
  split(bounds: Bounds): { mount: Mount; bounds: Bounds }[] {
    const parts: { mount: Mount; bounds: Bounds }[] = []
    for (const segment of this.#segments) {
      if (bounds.gte !== undefined && compareKeys(segment.lt, bounds.gte) <= 0) continue
      const inner = stripPrefix(intersect(bounds, segment), segment.mount.prefix)
      if (!inner) break
      parts.push({ mount: segment.mount, bounds: inner })
    }
    return parts
  }
}
