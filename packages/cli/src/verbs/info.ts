import prettyBytes from 'pretty-bytes'
import type { CallOptions, Datastore } from '#core'
import { describeWrappers } from '#core/internal'
import type { IndexState } from '#indexes'
import { type Layer, lifecycleOf, quote, stackOf } from '#kit'
import type { StoreInfo } from '#shared/internal'
import { FAILURE } from '../exit-status.js'
import type { Invocation } from '../invocation.js'
import { describeStack, sharing } from '../joined.js'

/** `cairnstore info` */
export async function info(run: Invocation, _options: unknown, directory: string): Promise<number> {
  const { signal } = run
  const top = await run.reading(directory, async (stack) => ({
    ...(await describeStack(stack, directory, { signal, measure: true })),
    indexes: await indexesOf(stack.store, { signal }),
    holder: (await sharing()).holderPidOf(stack.store) ?? null,
  }))
  const rows = drawTree(top, '', '')
  const widths = [0, 1, 2].map((column) => Math.max(...rows.map((row) => row[column]?.length ?? 0)))
  const lines = rows.map((row) =>
    row.map((cell, column) => cell[column === 1 ? 'padStart' : 'padEnd'](widths[column] ?? 0)).join('  '),
  )
  const holder = top.holder === null ? 'no other process' : `process ${top.holder}`
  const facts = [...factsOf(top), ...top.indexes.map(showIndex), `Held by: ${holder}`]
  await run.result(top, [...lines.map((line) => line.trimEnd()), '', ...facts])
  if (!hasProblem(top)) return 0
  run.warn(`cairnstore: a part of the store is out of use. Run \`cairnstore scrub ${directory}\`.`)
  return FAILURE
}

function drawTree(node: StoreInfo, branch: string, indent: string): string[][] {
  const name = `${node.label === undefined ? '' : `[${node.label}] `}${node.type}`
  const row = [
    `${branch}${name}${node.location === undefined ? '' : ` ${node.location}`}`,
    node.diskUsage === undefined ? '' : prettyBytes(node.diskUsage),
    node.capabilities.filter((each) => each !== 'diskUsage').join(' '),
    node.problem === undefined || node.children.some((child) => child.problem === node.problem) ? '' : node.problem,
  ]
  const below = node.children.flatMap((child, index) => {
    const last = index === node.children.length - 1
    return drawTree(child, indent + (last ? '└─ ' : '├─ '), indent + (last ? '   ' : '│  '))
  })
  return [row, ...below]
}

async function indexesOf(store: Datastore, options: CallOptions): Promise<IndexState[]> {
  const isOpen = ({ route }: Layer): boolean => lifecycleOf(route.store)?.isOpen !== false
  const hasIndexes = stackOf(store).layers.some((layer) => layer.role === 'indexes' && isOpen(layer))
  return hasIndexes ? (await import('#indexes')).manageIndexes(store, {}, options) : []
}

function factsOf({ type, location, layout, secrets, children }: StoreInfo): string[] {
  const own = []
  if (secrets) own.push(`Secrets given: ${secrets.join(', ')}`)
  if (layout) own.push(`Layout of ${type}${location === undefined ? '' : ` ${location}`}: ${showLayout(layout)}`)
  return [...own, ...children.flatMap(factsOf)]
}

function showLayout(layout: NonNullable<StoreInfo['layout']>): string {
  if (layout === 'damaged') return layout
  const more = layout.flatMap(({ kind, prefix, secrets, beside = [] }) => {
    if (kind === 'replica') return prefix ? `a replica in ${quote(prefix)}` : 'a replica'
    if (kind === 'backups') return 'backed up to a repository'
    if (secrets) return `secrets in use: ${secrets.join(', ')}`
    return beside.length > 0 ? `mounted beside ${beside.map((point) => quote(point || '/')).join(', ')}` : []
  })
  return [describeWrappers(layout), ...more].join('; ')
}

function showIndex({ name, prefix, fields, unique, hashed, totals, state, problem, isDeclared }: IndexState): string {
  const names = fields.map((field) => (typeof field === 'string' ? quote(field) : `${quote(field.path)} in any case`))
  const sums = totals ? `, with totals${totals[0] ? ` of ${totals.map(quote).join(', ')}` : ''}` : ''
  const shape = `${unique ? 'unique ' : ''}${hashed ? 'hashed ' : ''}on ${names.join(', ')} of ${quote(prefix || '/')}${sums}`
  return `Index ${quote(name)}, ${shape}: ${state}${isDeclared ? '' : ', not declared'}${problem ? `. ${problem}` : ''}`
}

function hasProblem(node: StoreInfo): boolean {
  return node.problem !== undefined || node.layout === 'damaged' || node.children.some(hasProblem)
}
