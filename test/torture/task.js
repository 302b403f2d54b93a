// One share of the run, in a process of its own: damage can make LevelDB abort. It prints a line of JSON for each result.

import { inspect } from 'node:util'

const MODULES = {
  kills: './kills.js',
  'full-disk': './full-disk.js',
  'power-cuts': './power/cuts.js',
  'failed-syncs': './power/cuts.js',
  faults: './single-faults.js',
  flips: './flips.js',
  races: './races.js',
  soak: './soak.js',
  increments: './sharing/increments.js',
  takeovers: './sharing/takeovers.js',
  guests: './sharing/guests.js',
  'blob-kills': './blobs/kills.js',
  'blob-cuts': './blobs/kills.js',
}

const task = JSON.parse(process.argv[2])
const tally = {
  pass: (outcome, times = 1) => console.log(JSON.stringify({ outcome, times })),
  /** A figure to show, which is not a trial. */
  note: (outcome, times) => console.log(JSON.stringify({ outcome, times, isNote: true })),
  fail: (error) => console.log(JSON.stringify({ failure: inspect(error, { depth: 3 }) })),
}

const { run } = await import(MODULES[task.part])
await run(task, tally).catch(tally.fail)
