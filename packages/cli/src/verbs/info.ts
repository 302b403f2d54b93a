import prettyBytes from 'pretty-bytes'
import type { StoreInfo } from '#shared/internal'
import { FAILURE } from '../exit-status.js'
import type { Invocation } from '../invocation.js'
import { describeStack } from '../joined.js'

/** `cairnstore info` */
export async function info(run: Invocation, _options: unknown, directory: string): Promise<number> {
  const top = await run.reading(directory, (stack) =>
    describeStack(stack, directory, { signal: run.signal, measure: true }),
  )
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
