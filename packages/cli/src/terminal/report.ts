import prettyBytes from 'pretty-bytes'
import type { Finding, Range, Report } from '#core'
import { count } from './amounts.js'
import { toJson } from './harmless.js'

/** A line for each store that ran or was skipped, with its notes. */
export function showStores({ ran, skipped }: Report, dryRun: boolean): string[] {
  return [
    ...ran.flatMap(({ path, ms, result: { findings = [], freedBytes, notes = [] } }) => {
      const outcome = [
        findings.length > 0 && count(findings.length, 'finding'),
        freedBytes && `${dryRun ? 'would free' : 'freed'} ${prettyBytes(freedBytes)}`,
        ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`,
      ]
      return [`${path}: ${outcome.filter(Boolean).join(', ')}`, ...notes.map((note) => `  ${note}`)]
    }),
    ...skipped.map(({ path, reason }) => `${path}: skipped, because ${reason}`),
  ]
}

/** A finding, with its file and its keys as the top of the stack spells them. */
export function showFinding({ path, message, repaired, key, file, range }: Finding & { path: string }): string {
  const lines = [`${repaired ? 'Repaired' : 'Damage'} in ${path}: ${message}`]
  if (file !== undefined) lines.push(`  file: ${file}`)
  if (key !== undefined) lines.push(`  key: ${toJson(key)}`)
  if (range !== undefined) lines.push(`  keys: ${showRange(range)}`)
  return lines.join('\n')
}

/** A bound that ends in NUL is the least string after a key, which is how a range starts after that key or takes it in. */
function showRange({ gte, lt }: Range): string {
  const from = gte?.endsWith('\0') ? `just after ${toJson(gte.slice(0, -1))}` : gte && toJson(gte)
  const to = lt?.endsWith('\0') ? toJson(lt.slice(0, -1)) : lt && `just before ${toJson(lt)}`
  return `from ${from ?? 'the first'} to ${to ?? 'the last'}`
}
