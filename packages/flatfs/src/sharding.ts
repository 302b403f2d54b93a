import { UnsupportedError } from '#core'
import { quote } from '#kit'

/** How Kubo spreads files over folders. */
export interface Sharding {
  /** As the SHARDING file spells it. */
  readonly id: string
  /** The length of a folder's name. */
  readonly length: number
  folderOf(name: string): string
}

export const DEFAULT_SHARDING = '/repo/flatfs/shard/v1/next-to-last/2'

const MAX_LENGTH = 255
const FUNCTIONS = new Map<string, (name: string, length: number) => string>([
  ['next-to-last', (name, length) => name.padStart(length + 1, '_').slice(-length - 1, -1)],
  ['prefix', (name, length) => name.padEnd(length, '_').slice(0, length)],
  ['suffix', (name, length) => name.padStart(length, '_').slice(-length)],
])

/** The function that the text names, or `undefined` if it is not in the form of one. An unknown one is refused. */
export function parseSharding(text: string, where: string): Sharding | undefined {
  const id = text.trim()
  const match = /^\/repo\/flatfs\/shard\/v(?:1\/([a-z][a-z0-9-]*)\/(\d+)|(?!1\/)\d+\/[ -~]+)$/.exec(id)
  if (!match) return undefined
  const sharding = shardingOf(match[1] ?? '', Number(match[2]))
  if (sharding) return sharding
  throw new UnsupportedError(
    `${where}: the sharding function ${quote(id)} is unknown. The known ones are next-to-last, prefix and ` +
      'suffix, of v1. Nothing was changed.',
  )
}

/** Every function that gives folders of this length. */
export function shardingsOfLength(length: number): Sharding[] {
  return [...FUNCTIONS.keys()].flatMap((name) => shardingOf(name, length) ?? [])
}

function shardingOf(name: string, length: number): Sharding | undefined {
  const pick = FUNCTIONS.get(name)
  if (!pick || length < 1 || length > MAX_LENGTH) return undefined
  return { id: `/repo/flatfs/shard/v1/${name}/${length}`, length, folderOf: (each) => pick(each, length) }
}
