// The totals of an index, beneath its root. A group is what `equals` can be, and its depth is how many values that has.
//
//   /!shares<path><record key>               What a permanent record adds: [depth, ...tally]. It adds that to the groups
//                                            of this path from that depth on. Its other paths cover the wider groups.
//   /!totals/<depth><group>/<slot>           A part of the sum of the group's shares. Each process writes to a slot of its own.
//   /!totals/<depth><group>/fix              A part that only a repair writes
//   /!totals/<depth><group>/of<record key>   What a record that expires adds. It expires with the record.
//
// So a total is the sum of one short range. Every share can be checked against its record, and every group against its
// shares.

import { type Index, listIn } from '../format.js'
import { groupsOf, splitPath } from '../paths.js'
import { Tally } from './tally.js'

const SHARES = '/!shares'
const TOTALS = '/!totals'
const OF_RECORD = '/of'
export const FIX = '/fix'

/** What a key of the totals is. */
export type Meaning =
  | { kind: 'share'; path: string; record: string }
  | { kind: 'expiring'; group: string; record: string }
  | { kind: 'slot'; group: string }

export function sharesRoot({ root }: Index): string {
  return root + SHARES
}

export function totalsRoot({ root }: Index, depth?: number): string {
  return root + TOTALS + (depth === undefined ? '' : `/${depth}`)
}

/** The prefix of all that a group's total is the sum of. */
export function groupRoot(index: Index, group: string): string {
  return totalsRoot(index, group.split('/').length - 1) + group
}

export function isSlot(key: string, slot: number): boolean {
  return key.includes(`${TOTALS}/`) && key.endsWith(`/${slot}`)
}

/** `undefined` for any key but one of the totals. */
export function meaningOf(index: Index, key: string): Meaning | undefined {
  const rest = key.slice(index.root.length)
  if (!index.definition.totals) return undefined
  if (rest.startsWith(`${SHARES}/`)) {
    const split = splitPath(rest.slice(SHARES.length), index.width)
    return split && { kind: 'share', path: split[0], record: split[1] }
  }
  const [, depth, within = ''] = /^\/!totals\/(\d|1\d)(\/.*)$/s.exec(rest) ?? []
  const [group, last] = (Number(depth) <= index.width && splitPath(within, Number(depth))) || []
  if (group === undefined || last === undefined) return undefined
  if (last.startsWith(`${OF_RECORD}/`)) return { kind: 'expiring', group, record: last.slice(OF_RECORD.length) }
  return { kind: 'slot', group }
}

/** A record's shares: maps the key of each share to what comes before the tally in its value. */
export function sharesOf(index: Index, key: string, paths: readonly string[], expires: boolean): Map<string, string[]> {
  const shares = new Map<string, string[]>()
  const seen = new Set<string>()
  for (const path of paths) {
    const groups = groupsOf(path)
    const depth = groups.findIndex((group) => !seen.has(group))
    if (depth < 0) continue
    if (!expires) shares.set(sharesRoot(index) + path + key, [String(depth)])
    for (const group of groups.slice(depth)) {
      seen.add(group)
      if (expires) shares.set(groupRoot(index, group) + OF_RECORD + key, [])
    }
  }
  return shares
}

/** What the value of a slot or an expiring share says. `undefined` if it makes no sense. */
export function tallyIn(value: Uint8Array): Tally | undefined {
  const list = listIn(value)
  return list?.length ? Tally.parse(list) : undefined
}

/** The same for a permanent share. */
export function shareIn(list: readonly unknown[] | undefined): { depth: number; tally: Tally } | undefined {
  const [depth, ...figures] = list ?? []
  const tally = figures.length > 0 && /^\d+$/.test(String(depth)) && Tally.parse(figures)
  return tally ? { depth: Number(depth), tally } : undefined
}
