import prettyBytes from 'pretty-bytes'
import type { Stack } from '#config/internal'
import { type Datastore, type Traits, type WrappingDatastore, diskUsage, isPersistentDatastore } from '#core'
import { declarationsOf, messageOf } from '#kit'
import { FAILURE } from '../exit-status.js'
import type { Invocation } from '../invocation.js'

/** One store of the stack, as `--json` prints it. */
interface StoreInfo extends Traits {
  /** Its mount point, namespace or number in its parent. */
  label?: string | undefined
  location?: string | undefined
  capabilities: string[]
  /** Of this store and all beneath it. */
  diskUsage?: number
  /** Why it cannot be used, or measured. */
  problem?: string | undefined
  children: StoreInfo[]
}

const CAPABILITIES = ['check', 'scrub', 'gc', 'diskUsage']

/** `cairnstore info` */
export async function info(run: Invocation, _options: unknown, directory: string): Promise<number> {
  const top = await run.withStore(directory, (stack) => describe(stack, stack.store, run.signal))
  const rows = drawTree(top, '', '')
  const widths = [0, 1, 2].map((column) => Math.max(...rows.map((row) => row[column]?.length ?? 0)))
  const lines = rows.map((row) =>
    row.map((cell, column) => cell[column === 1 ? 'padStart' : 'padEnd'](widths[column] ?? 0)).join('  '),
  )
  await run.result(
    top,
    lines.map((line) => line.trimEnd()),
  )
  if (!hasProblem(top)) return 0
  run.warn(`cairnstore: a part of the store is out of use. Run \`cairnstore scrub ${directory}\`.`)
  return FAILURE
}

async function describe(stack: Stack, store: Datastore, signal: AbortSignal, problem?: string): Promise<StoreInfo> {
  const node: StoreInfo = {
    ...store.traits,
    location: stack.paths.get(store),
    capabilities: CAPABILITIES.filter((name) => typeof Reflect.get(store, name) === 'function'),
    problem,
    children: [],
  }
  for (const [index, child] of ((store as Partial<WrappingDatastore>).children ?? []).entries()) {
    const link = declarationsOf(store).link?.(index)
    const replica = link?.replica?.()
    const closed = replica?.state === 'unavailable' ? `it is a side of a ${node.type}. ${replica.reason}` : undefined
    const described = await describe(stack, child, signal, problem ?? closed)
    node.children.push({ label: link?.label, ...described })
  }
  if (problem !== undefined) return node
  try {
    // A spec is a tree, so a sum counts nothing twice, and no folder or bucket is measured again for each parent.
    const sizes = node.children.flatMap((child) => child.diskUsage ?? [])
    if (isPersistentDatastore(store)) node.diskUsage = await diskUsage(store, { signal })
    else if (sizes.length > 0) node.diskUsage = sizes.reduce((sum, size) => sum + size)
  } catch (error) {
    signal.throwIfAborted()
    node.problem = messageOf(error)
  }
  return node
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

function hasProblem(node: StoreInfo): boolean {
  return node.problem !== undefined || node.children.some(hasProblem)
}
