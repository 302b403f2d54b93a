import { type Datastore, LayoutError } from '#core'
import { type Layer, type RemoteLayer, type Stack, isUnder, layoutFactsOf, quote, stackOf } from '#kit'
import type { HolderFacts, StackFacts } from './protocol.js'

export function factsOfStack(store: Datastore): StackFacts {
  const { type, atomicBatch, durable, maxKeyBytes, maxValueBytes } = store.traits
  const stack = stackOf(store)
  const mountPoints = new Set(stack.layers.flatMap(({ span }) => (span?.exact && span.outer) || []))
  const shape: string[] = []
  const layers = stack.layers.map((layer): RemoteLayer => {
    const { route: _route, remote: _remote, ...facts } = layer
    const isTaken = (prefix: string): boolean =>
      isUnder(prefix, layer.span?.outer ?? '') && !stack.reaches(`${prefix}/\0`, layer)
    const layout = layoutFactsOf(layer)
    if (layout) shape.push(shapeOf(stack, layer, layout.entries))
    return { ...facts, except: [...mountPoints].filter(isTaken), layout }
  })
  return { traits: { type, atomicBatch, durable, maxKeyBytes, maxValueBytes }, layers, shape: shape.sort() }
}

/** A guest's calls run on the holder's stack, so its own must put the same bytes in the same places. */
export function checkSameStack(directory: string, own: StackFacts, holder: HolderFacts): void {
  const refuse = (theirs: string, ours: string): never => {
    throw new LayoutError(
      `${directory} is held by process ${holder.pid}, whose stack has ${theirs}, and this one has ${ours}. Nothing was ` +
        "changed. Use the holder's stack, or stop all its processes and change the stack with cairnstore migrate.",
    )
  }
  if (own.shape.join() !== holder.shape.join()) refuse(holder.shape.join('; '), own.shape.join('; '))
  const theirs = secretsOf(holder)
  const strange = secretsOf(own).find((ids) => !theirs.flat().some((id) => ids.includes(id)))
  if (strange) refuse(`the secrets ${[...new Set(theirs.flat())].join(', ')}`, strange.join(', '))
}

function secretsOf({ layers }: StackFacts): (readonly string[])[] {
  return layers.flatMap(({ layout }) => layout?.entries ?? []).flatMap(({ secrets }) => (secrets ? [secrets] : []))
}

/** Such as `blobs > journal > checksum > level at "/files"`. */
function shapeOf(stack: Stack, backEnd: Layer, entries: NonNullable<RemoteLayer['layout']>['entries']): string {
  const { type, span, route } = backEnd
  const names = entries
    .filter(({ kind }) => kind !== 'mount')
    .map(
      ({ type, prefix, outer }) =>
        type + (prefix || outer ? `[${quote(outer || '/')} as ${quote(prefix || '/')}]` : ''),
    )
  if (stack.above(backEnd).some(({ role }) => role === 'blobs')) names.push('blobs')
  if (route.steps.some(({ link }) => link.readOnly)) names.push('readonly')
  const place = (span?.outer ? ` at ${quote(span.outer)}` : '') + (span?.inner ? ` in ${quote(span.inner)}` : '')
  return [...names.reverse(), type].join(' > ') + place
}
