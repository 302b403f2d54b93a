import { type CallOptions, type Datastore, UnsupportedError } from '#core'
import type { ChangesOptions, Message } from '#journal'
import { layoutSiteOf, quote, stackOf } from '#kit'

/** The journal that records all of a stack's durable keys. */
export interface Followed {
  /** Where its keys show in the stack. */
  prefix: string
  changes(options: ChangesOptions): AsyncIterable<Message>
  /** False for a key of a store in memory that is mounted beside it. */
  records(key: string): boolean
}

interface Streaming {
  changes(options: ChangesOptions & { journal?: string }): AsyncIterable<Message>
}

/** Refuses an open stack whose journal does not tell all that becomes of its data. */
export async function followedIn(store: Datastore, options: CallOptions): Promise<Followed> {
  const stack = stackOf(store)
  const refuse = (problem: string): UnsupportedError =>
    new UnsupportedError(`To be followed, a store needs one journal that records every durable key. ${problem}`)
  const journals = stack.layers.filter(({ role, span }) => role === 'journal' && span)
  const [journal, other] = journals
  if (!journal) throw refuse('This store has none. Put a journal on top of its stack, beneath any blobs.')
  if (other) throw refuse(`This store has several: ${journals.map(({ path }) => path).join(', and ')}.`)
  const { path, span, route, remote } = journal
  const above = stack.above(journal).find(({ does }) => does !== undefined)
  if (above)
    throw refuse(
      `${path} lies beneath the ${above.type} wrapper, which ${above.does}. Move that wrapper beneath the journal.`,
    )
  if (!span?.exact || span.inner !== '')
    throw refuse(`The stack shows ${path} only in part. Follow a store that shows all keys of that journal.`)

  if (remote && route.store !== store)
    throw refuse(`A backup from here would leave out the records of ${path}. Follow the shared store itself.`)

  const backEnds = stack.layers.filter(
    (layer) => layer.span && layer.isBackEnd && !stack.above(journal).includes(layer),
  )
  const beside = backEnds.filter((layer) => !stack.above(layer).includes(journal))
  const missed = beside.find((layer) => layer.remote?.layout?.durable ?? layer.route.store.traits.durable)
  if (missed)
    throw refuse(`${path} does not record the keys beneath ${quote(missed.span?.outer || '/')}, in ${missed.path}.`)
  for (const layer of backEnds) {
    if ((await layoutSiteOf(layer, options)?.read(false))?.entries.some(({ kind }) => kind === 'replica')) {
      throw refuse("A replica's journal does not record how far it has come. Follow its source.")
    }
  }

  const source = route.store as unknown as Streaming
  const named = remote && { journal: remote.span?.outer || '/' }
  return {
    prefix: span.outer,
    changes: (given) => source.changes({ ...given, ...named }),
    records: beside[0] ? (key) => stack.reaches(key, journal) : () => true,
  }
}
