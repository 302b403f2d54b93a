// An app that makes seeded writes until it is killed. It logs each before it begins and after it ends, and after a kill
// makes the unfinished one again, which changes nothing if that was applied.

import { appendFileSync, existsSync, readFileSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { gc, json } from 'cairnstore'
import { blobsOf } from 'cairnstore/blobs'
import { openStore } from 'cairnstore/config'
import { journalOf } from 'cairnstore/journal'
import { SeededRandom } from '../../packages/testing/dist/seeded-random.js'

const [folder, log, seed] = process.argv.slice(2)
const store = await openStore(folder, { shared: { role: 'holder' } })
const journal = journalOf(store)

async function draw(number) {
  const random = new SeededRandom(Number(seed) * 1e6 + number)
  const { watermark } = await journal.head()
  const final = (await journal.finalized()) ?? -1
  const writes = Array.from({ length: 1 + random.below(3) }, () => ({
    key: `/records/${random.below(40)}`,
    value: random.oneIn(4) ? undefined : { tag: random.below(3), number },
    expiresAt: random.pick([undefined, undefined, Date.now() + 500, Date.now() + 1e9]),
  }))
  return random.pick([
    ...Array(3).fill({ writes }),
    ...Array(3).fill({ writes, commit: Math.max(watermark, final) + 1 }),
    { blob: `blob ${random.below(3)}`, content: random.oneIn(4) ? undefined : `${number},`.repeat(random.below(60)) },
    watermark > final ? { rollback: Math.max(watermark - 1 - random.below(3), final) } : { writes },
    random.oneIn(4) ? { finalize: Math.max(watermark - 4, -1) } : { writes },
  ])
}

async function make({ writes, commit, blob, content, rollback, finalize }) {
  const operations = writes?.map(({ key, value, expiresAt }) =>
    value ? { type: 'put', key, value: json.encode(value), expiresAt } : { type: 'delete', key },
  )
  if (blob)
    return content === undefined
      ? blobsOf(store).deleteBlob(blob)
      : blobsOf(store).writeBlob(blob, Buffer.from(content))
  if (rollback !== undefined) return journal.rollbackTo(rollback)
  if (finalize !== undefined) return journal.finalize(finalize).then(() => gc(store))
  if (commit === undefined) return store.batch(operations)
  if ((await journal.head()).watermark < commit)
    await journal.commit(operations, { watermark: commit, id: `#${commit}` })
}

const lines = existsSync(log)
  ? readFileSync(log, 'utf8')
      .trim()
      .split('\n')
      .filter(Boolean)
      .map((line) => JSON.parse(line))
  : []
let unfinished = lines.at(-1)?.step
for (let number = lines.length; ; number++) {
  const step = unfinished ?? (await draw(number))
  if (!unfinished) appendFileSync(log, `${JSON.stringify({ step, begun: Date.now() })}\n`)
  unfinished = undefined
  await make(step)
  appendFileSync(log, `${JSON.stringify({ ended: Date.now() })}\n`)
  await sleep(20)
}
