// `npm run bench` runs every suite, and `npm run bench -- engines flatfs` some. Each runs in a process of its own. Their
// figures replace the earlier ones in results.json, from which the tables and the chart of the manual are drawn anew.

import { readFile, readdir, writeFile } from 'node:fs/promises'
import { cpus, totalmem } from 'node:os'
import { askChild } from './child-process.js'
import { drawChart } from './report/chart.js'
import { type Results, fillTables, tableOf, tablesOf } from './report/tables.js'
import type { Figure } from './harness.js'

const resultsFile = new URL('../results.json', import.meta.url)
const page = new URL('../../docs/performance.md', import.meta.url)

const suites = (await readdir(new URL('../suites', import.meta.url))).map((file) => file.replace(/\.ts$/, ''))
const chosen = process.argv.length > 2 ? process.argv.slice(2) : suites
const unknown = chosen.find((name) => !suites.includes(name))
if (unknown !== undefined) {
  console.error(`There is no suite ${JSON.stringify(unknown)}. There are: ${suites.join(', ')}.`)
  process.exit(2)
}

const results = JSON.parse(await readFile(resultsFile, 'utf8')) as Results
const machine = `${cpus().length} cores (${cpus()[0]?.model}), ${Math.round(totalmem() / 2 ** 30)} GiB, ${process.platform}, Node ${process.versions.node}`
for (const name of chosen) {
  console.log(`\n${name}, from ${new Date().toLocaleTimeString()}`)
  const figures = await askChild<Figure[]>('run-suite', name)
  for (const [, each] of tablesOf(name, figures)) console.log(`${tableOf(each)}\n`)
  results[name] = { machine, figures }
  await writeFile(resultsFile, `${JSON.stringify(results, undefined, 2)}\n`)
  await writeFile(page, fillTables(await readFile(page, 'utf8'), results))
  if (name === 'engines') await writeFile(new URL('performance.svg', page), drawChart(figures))
}
