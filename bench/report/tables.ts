import type { Figure } from '../harness.js'

/** The latest figures of each suite, with the machine that they were taken on. */
export type Results = Record<string, { machine: string; figures: Figure[] }>

export function rounded(value: number): string {
  return value.toLocaleString('en-US', { maximumSignificantDigits: value < 1 ? 2 : 3 })
}

function valueOf({ value, unit, spread }: Figure): string {
  const shown = rounded(value) + (unit === 'x' ? '×' : ` ${unit}`)
  return spread ? `${shown} (${spread.map(rounded).join('–')})` : shown
}

function targetOf({ value, atLeast, atMost }: Figure): string {
  if (atLeast === undefined && atMost === undefined) return ''
  const met = value >= (atLeast ?? -Infinity) && value <= (atMost ?? Infinity)
  const bounds = [atLeast !== undefined && `≥ ${atLeast}`, atMost !== undefined && `≤ ${atMost}`]
  return [...bounds, !met && '**missed**'].filter(Boolean).join(', ')
}

/** A Markdown table with a row for each name, and a column for each contender. */
export function tableOf(figures: readonly Figure[]): string {
  const columns = [...new Set(figures.map((figure) => figure.of))]
  const hasTargets = figures.some(targetOf)
  const rows = [...new Set(figures.map(({ name }) => name))].map((name) => {
    const row = figures.filter((figure) => figure.name === name)
    const cells = columns.map((column) =>
      row
        .filter((figure) => figure.of === column)
        .map(valueOf)
        .join(),
    )
    return [name, ...(hasTargets ? [row.map(targetOf).reduce((a, b) => (b.length > a.length ? b : a))] : []), ...cells]
  })
  const head = ['', ...(hasTargets ? ['Target'] : []), ...columns.map((column) => column ?? 'Measured')]
  return [head, head.map(() => '---'), ...rows].map((cells) => `| ${cells.join(' | ')} |`).join('\n')
}

/** The figures of each table that a suite fills. */
export function tablesOf(suite: string, figures: readonly Figure[]): [name: string, figures: Figure[]][] {
  const names = new Set(figures.map(({ table = suite }) => table))
  return Array.from(names, (name) => [name, figures.filter(({ table = suite }) => table === name)])
}

/** The page, with each table between its `<!-- name -->` and `<!-- /name -->`, and the same for `machine`. */
export function fillTables(page: string, results: Results): string {
  const machines = [...new Set(Object.values(results).map(({ machine }) => machine))].join('; ')
  const tables = new Map(Object.entries(results).flatMap(([suite, { figures }]) => tablesOf(suite, figures)))
  return page.replace(/<!-- ([\w-]+) -->[^]*?<!-- \/\1 -->/g, (whole, name: string) => {
    const figures = tables.get(name)
    const content = name === 'machine' ? `Measured on: ${machines}.` : figures && tableOf(figures)
    return content ? `<!-- ${name} -->\n\n${content}\n\n<!-- /${name} -->` : whole
  })
}
