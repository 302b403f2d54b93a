import { fenceOf } from '../base/restore-marker.js'
import type { Report } from '../contract/capabilities.js'
import type { CallOptions, Datastore } from '../contract/datastore.js'
import { CorruptError } from '../contract/errors.js'
import { boundsOfPrefix } from '../contract/ranges.js'
import { type Member, memberOf } from '../runtime/stack/member.js'
import { type Route, walk, whyUnavailable } from '../runtime/stack/routes.js'

/** Finds the parts of a stack whose restore did not finish. A hand-written back end is asked, since it does not load its marker as it opens. */
export class MarkerSearch {
  readonly findings: Report['findings'] = []
  readonly #unasked = new Map<Member, Route[]>()

  /** @param asks - Which back ends are to be asked. What is known of the others is taken at once. */
  constructor(
    root: Member,
    asks: (backEnd: Member) => boolean = ({ store, lifecycle }) => store.traits.durable && !lifecycle,
  ) {
    for (const [member, all] of walk(root)) {
      // The stack that a store stands for has markers of its own.
      if (member.declared.remote) continue
      const routes = all.filter((route) => route.isBackEnd && route.span && !whyUnavailable([route]))
      if (routes.length > 0 && asks(member)) this.#unasked.set(member, routes)
      else this.#note(routes)
    }
  }

  /** Why no job should run, if none should. */
  get reason(): string | undefined {
    return this.findings.length > 0 ? 'a restore did not finish' : undefined
  }

  /** Asks those at or beneath this store, each once. */
  async askBeneath(top: Member, options: CallOptions): Promise<void> {
    for (const member of top.subtree()) {
      const routes = this.#unasked.get(member)
      if (!routes) continue
      // A back end that cannot be read is for its own jobs to report and repair, or for a mirror to read around.
      await fenceOf(member.store)
        .load(options)
        .catch(() => options.signal?.throwIfAborted())
      this.#note(routes)
      this.#unasked.delete(member)
    }
  }

  check(): void {
    if (this.findings[0]) throw new CorruptError(this.findings[0].message)
  }

  #note(routes: readonly Route[]): void {
    for (const { store, path, span } of routes) {
      const message = span && fenceOf(store).problemWithin(boundsOfPrefix(span.inner))
      if (message) this.findings.push({ path, message, repaired: false })
    }
  }
}

/** Asks every back end of the open stack, and throws `CorruptError` if a part that the stack shows is being restored. */
export async function checkWhole(store: Datastore, options: CallOptions = {}): Promise<void> {
  const search = new MarkerSearch(memberOf(store), () => true)
  await search.askBeneath(memberOf(store), options)
  search.check()
}
