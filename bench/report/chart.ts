import type { Figure } from '../harness.js'
import { rounded } from './tables.js'

const COLOURS = ['#0b6e4f', '#8fa3b8', '#e0a458']
const TICKS = [0.01, 0.1, 1, 10, 100]
const [WIDTH, LEFT, RIGHT, TOP, BAR, GAP] = [820, 190, 780, 70, 12, 14]

/** Ratios are drawn on a log scale, so that twice and half as fast are bars of one length. */
function xOf(ratio: number): number {
  return Math.round(LEFT + ((Math.min(Math.max(Math.log10(ratio), -2), 2) + 2) / 4) * (RIGHT - LEFT))
}

function label(x: number, y: number, text: string, anchor = 'start', size = 12): string {
  return `<text x="${x}" y="${y}" text-anchor="${anchor}" font-size="${size}">${text}</text>`
}

/** An SVG chart of the contenders' ratios, with a group of bars for each kind of work. */
export function drawChart(figures: readonly Figure[]): string {
  const ratios = figures.filter(({ unit, table }) => unit === 'x' && !table)
  const works = [...new Set(ratios.map(({ name }) => name))]
  const contenders = [...new Set(ratios.map(({ of = '' }) => of))]
  const groupHeight = contenders.length * BAR + GAP
  const bottom = TOP + works.length * groupHeight

  const legend = contenders.flatMap((name, index) => [
    `<rect x="${LEFT + 140 * index}" y="36" width="12" height="12" fill="${COLOURS[index]}"/>`,
    label(LEFT + 140 * index + 18, 46, name),
  ])
  const axis = TICKS.flatMap((tick) => [
    `<path d="M${xOf(tick)} ${TOP - 8}V${bottom}" stroke="${tick === 1 ? '#333' : '#ddd'}"/>`,
    label(xOf(tick), bottom + 16, `${tick}×`, 'middle'),
  ])
  const names = works.map((work, index) => label(LEFT - 12, TOP + (index + 0.45) * groupHeight, work, 'end'))
  const bars = ratios.flatMap(({ name, of = '', value }) => {
    const y = TOP + works.indexOf(name) * groupHeight + contenders.indexOf(of) * BAR
    const [from, to] = [xOf(1), xOf(value)]
    return [
      `<rect x="${Math.min(from, to)}" y="${y}" width="${Math.abs(to - from)}" height="${BAR - 1}" fill="${COLOURS[contenders.indexOf(of)]}"/>`,
      label(to + (value < 1 ? -4 : 4), y + BAR - 3, rounded(value), value < 1 ? 'end' : 'start', 10),
    ]
  })
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${bottom + 28}" font-family="sans-serif" fill="#222">`,
    '<rect width="100%" height="100%" fill="#fff"/>',
    label(LEFT, 22, 'Rate as a ratio to bare better-sqlite3 (further right is faster)', 'start', 15),
    ...legend,
    ...axis,
    ...names,
    ...bars,
    '</svg>\n',
  ].join('\n')
}
