// The store that bytes are flipped in. Run as a program, it makes that store, flips a byte, or flips one and reads.

import assert from 'node:assert/strict'
import { fileURLToPath } from 'node:url'
import { SeededRandom } from '../../packages/testing/dist/seeded-random.js'
import { REFUSED, refusal, same } from './comparing.js'
import { flipByte } from './file-faults.js'

/** Long enough for trees of several levels. */
export const KEYS = Array.from({ length: 600 }, (_, index) => `/${1000 + index}/${'k'.repeat(index % 5 ? 8 : 900)}`)

/** Stands for the value of a key that a scan of keys lists. */
const LISTED = new Uint8Array()

/** Batches that overwrite and delete each other's keys, so that old copies lie about, and the values that they leave. */
export function historyOf(seed) {
  const random = new SeededRandom(seed)
  const batches = Array.from({ length: 60 }, () =>
    Array.from({ length: 1 + random.below(60) }, () => {
      const key = random.pick(KEYS)
      const value = random.bytes(random.below(random.oneIn(30) ? 20_000 : random.pick([4, 40, 400])))
      return random.oneIn(5) ? { type: 'delete', key } : { type: 'put', key, value }
    }),
  )
  const last = new Map(batches.flat().map(({ key, value }) => [key, value]))
  return { batches, values: KEYS.map((key) => last.get(key)) }
}

export function wasStored({ batches }, key, value) {
  return batches.some((batch) => batch.some((each) => each.key === key && same(each.value, value)))
}

/** Reads every key in every way. It throws if a read gives what no write stored, and else says what the worst one did. */
export async function judgeReads(store, history) {
  const { values } = history
  const expected = new Map(KEYS.flatMap((key, index) => (values[index] ? [[key, values[index]]] : [])))
  const seen = new Set()
  const judge = (key, value) => {
    if (value === REFUSED) seen.add('refused')
    else if (!value) seen.add(expected.has(key) ? 'absent' : 'right')
    else if (!same(value, expected.get(key))) {
      assert(
        value === LISTED ? KEYS.includes(key) : wasStored(history, key, value),
        `A read of ${key} gave wrong data.`,
      )
      seen.add('stale')
    }
  }
  for (const key of KEYS) judge(key, await store.get(key).catch(refusal))
  for (const range of [{}, { reverse: true }, { keysOnly: true }]) {
    const missing = new Set(expected.keys())
    const list = async () => {
      for await (const chunk of store.scan(range)) {
        for (const { key, value } of chunk) {
          judge(key, range.keysOnly ? (expected.get(key) ?? LISTED) : value)
          missing.delete(key)
        }
      }
      for (const key of missing) judge(key, undefined)
    }
    if ((await list().catch(refusal)) === REFUSED) seen.add('refused')
  }
  return ['stale', 'absent', 'refused'].find((each) => seen.has(each)) ?? 'right'
}

async function main(verb, ...args) {
  const flip = () => flipByte(args.at(-3), Number(args.at(-2)), Number(args.at(-1)))
  if (verb === 'flip') return flip()
  const store = (await import('./stacks.js')).createStack(args[0], args[1])
  const history = historyOf(Number(args[2]))
  await store.open()
  if (verb === 'read') {
    flip()
    console.log(await judgeReads(store, history))
  } else {
    for (const [done, batch] of history.batches.entries()) {
      if (done === 50) await store.close().then(() => store.open())
      await store.batch(batch)
    }
    if (verb === 'killed') process.kill(process.pid, 'SIGKILL')
  }
  await store.close()
}

if (process.argv[1] === fileURLToPath(import.meta.url)) await main(...process.argv.slice(2))
