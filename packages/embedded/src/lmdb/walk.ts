import type { Fault } from '../damage.js'
import { HEADER_BYTES } from '../writes.js'
import { type Meta, type Node, type Tree, commitOf, nodesIn, parsePage, readPage, valueOf } from './pages.js'
import { hasKey } from './values.js'

const MOST_DEPTH = 32
const NO_ROOT = -1

/** A span of keys as bytes. A missing end is open. */
export interface Span {
  gte?: Buffer | undefined
  lt?: Buffer | undefined
}

/** A page that a walk has come to. Nothing beneath one that has a fault is visited. */
export type Visit = { number: number; span: Span } & ({ fault: Fault } | { fault?: undefined; entries: Node[] })

/** Visits the pages that can hold keys in `wanted`, in key order, each parent before its children. */
export function* walk(fd: number, meta: Meta, tree: Tree, wanted: Span = {}, reverse = false): Generator<Visit, void> {
  const isData = tree === meta.data

  function* visit(number: number, depth: number, span: Span): Generator<Visit, void> {
    const isLeaf = depth === 1
    const isPossible = number >= 2 && number <= meta.lastPage && depth > 0 && depth <= MOST_DEPTH
    const nodes = isPossible ? parsePage(readPage(fd, number), number, isLeaf, meta) : undefined
    if (!nodes) {
      const fault = isData ? faultIn(span, `has a damaged page, number ${number}`) : DAMAGED_FREE_LIST
      yield { number, span, fault }
      return
    }
    // A branch's first key is not used.
    if (isData && !areInOrder(isLeaf ? nodes : nodes.slice(1), span)) {
      const isLocal = isLeaf && !nodes.every((node) => isOurs(fd, node))
      // Otherwise a branch above may be at fault, and send the keys of other pages astray too.
      yield { number, span, fault: faultIn(isLocal ? span : {}, `has keys out of order in page ${number}`) }
      return
    }
    yield { number, span, entries: isLeaf ? nodes : [] }
    if (isLeaf) return
    const children = nodes.map(({ page, key }, index) => ({
      page,
      span: { gte: index === 0 ? span.gte : key, lt: nodes[index + 1]?.key ?? span.lt },
    }))
    for (const child of reverse ? children.reverse() : children) {
      if (overlap(child.span, wanted)) yield* visit(child.page, depth - 1, child.span)
    }
  }

  if (tree.root !== NO_ROOT || tree.entries !== 0) yield* visit(tree.root, tree.depth, {})
}

/** Whether the tree starts with real pages that have no entry of ours. Another program's need not pass for whole. */
export function isForeign(fd: number, meta: Meta): boolean {
  let pages = 0
  for (const { number } of walk(fd, meta, meta.data)) {
    if (nodesIn(readPage(fd, number), true).some((node) => isOurs(fd, node))) return false
    // A writer may have reused the page since the header was read.
    const writtenBy = commitOf(fd, number)
    if (writtenBy === 0 || writtenBy > meta.commit) return false
    if (++pages > 2 * MOST_DEPTH) break
  }
  return true
}

/** It harms no key yet, but a write could. */
export const DAMAGED_FREE_LIST: Fault = { problem: 'has a damaged list of free pages', isOverall: true }

export function faultIn({ gte, lt }: Span, problem: string): Fault {
  return { problem, range: { ...(gte && { gte: gte.toString() }), ...(lt && { lt: lt.toString() }) } }
}

export function spanOf({ gte, lt }: NonNullable<Fault['range']>): Span {
  return { gte: gte === undefined ? gte : Buffer.from(gte), lt: lt === undefined ? lt : Buffer.from(lt) }
}

export function isWithin({ gte, lt }: Span, key: Buffer): boolean {
  return (!gte || key.compare(gte) >= 0) && (!lt || key.compare(lt) < 0)
}

export function overlap(a: Span, b: Span): boolean {
  return !(a.gte && b.lt && a.gte.compare(b.lt) >= 0) && !(b.gte && a.lt && b.gte.compare(a.lt) >= 0)
}

function isOurs(fd: number, node: Node): boolean {
  return node.key.length > 0 && hasKey(node.key, valueOf(fd, node, undefined, HEADER_BYTES) as Buffer)
}

function areInOrder(nodes: readonly Node[], span: Span): boolean {
  const ascend = nodes.every(({ key }, index) => index === 0 || key.compare((nodes[index - 1] as Node).key) > 0)
  return ascend && [nodes[0], nodes.at(-1)].every((node) => !node || isWithin(span, node.key))
}
