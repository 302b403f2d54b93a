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
  return `${atLeast === undefined ? `≤ ${atMost}` : `≥ ${atLeast}`}${met ? '' : ', **missed**'}`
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
    return [name, ...(hasTargets ? [row.map(targetOf).join('')] : []), ...cells]
  })
  const head = ['', ...(hasTargets ? ['Target'] : []), ...columns.map((column) => column ?? 'Measured')]
  return [head, head.map(() => '---'), ...rows].map((cells) => `| ${cells.join(' | ')} |`).join('\n')
}

/** The page, with each suite's table between its `<!-- name -->` and `<!-- /name -->`, and the same for `machine`. */
export function fillTables(page: string, results: Results): string {
  const machines = [...new Set(Object.values(results).map(({ machine }) => machine))].join('; ')
  return page.replace(/<!-- ([\w-]+) -->[^]*?<!-- \/\1 -->/g, (whole, name: string) => {
    const figures = results[name]?.figures
    const content = name === 'machine' ? `Measured on: ${machines}.` : figures && tableOf(figures)
    return content ? `<!-- ${name} -->\n\n${content}\n\n<!-- /${name} -->` : whole
  })
}
