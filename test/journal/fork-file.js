// Indexes each forked chain in a file, with a restart after every block, and compares the end with the file's. Needs the build.
// Usage: node test/journal/fork-file.js <file>
//
// Each line is a chain: { name, genesis, blocks, head, sent }. `blocks` are in order of arrival, each with number, hash,
// parentHash, difficulty and transactions ({ from }). `head` is the hash of the heaviest, and `sent` counts the
// transactions of each sender on its branch.
import { mkdtemp, readFile, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import { json, typed } from 'cairnstore'
import { BlockFollower, JournalDatastore } from 'cairnstore/journal'
import { LevelDatastore } from 'cairnstore/level'

async function apply(block, tx) {
  for (const { from } of block.transactions) {
    const count = await tx.get(`/sent/${from}`)
    tx.put(`/sent/${from}`, json.encode(count ? json.decode(count) + 1 : 1))
  }
}

/** Plays the node, which picks the heaviest branch and serves its blocks by number. */
async function index({ genesis, blocks }, folder) {
  const known = new Map([[genesis, { total: 0, branch: [] }]])
  let best = known.get(genesis)
  let rollbacks = 0
  const open = () => new JournalDatastore(new LevelDatastore(folder), { onRollback: () => void rollbacks++ })
  for (const block of blocks) {
    const parent = known.get(block.parentHash)
    if (!parent) continue
    const tip = { total: parent.total + block.difficulty, branch: [...parent.branch, block] }
    known.set(block.hash, tip)
    if (tip.total <= best.total) continue
    best = tip
    for (let next = block; next;) {
      const journal = open()
      const wanted = await new BlockFollower(journal, { apply }).handle(next).finally(() => journal.close())
      next = best.branch.find(({ number }) => number === wanted)
    }
  }
  const journal = open()
  const counts = await typed(journal, json).query({ prefix: '/sent' }).toArray()
  const sent = Object.fromEntries(counts.map(({ key, value }) => [key.slice('/sent/'.length), value]))
  const { id: head } = await journal.head()
  await journal.close()
  return { head, sent, rollbacks }
}

const [file] = process.argv.slice(2)
if (!file) {
  console.error('Usage: node test/journal/fork-file.js <file>')
  process.exit(2)
}
const lines = (await readFile(file, 'utf8')).split('\n').filter((line) => line.trim())
let right = 0
for (const chain of lines.map((line) => JSON.parse(line.trim()))) {
  const folder = await mkdtemp(join(tmpdir(), 'cairnstore-forks-'))
  const { head, sent, rollbacks } = await index(chain, folder).finally(() => rm(folder, { recursive: true }))
  const expected = Object.fromEntries(Object.entries(chain.sent).filter(([, count]) => count > 0))
  const ok = head === chain.head && isDeepStrictEqual(sent, expected)
  if (ok) right++
  console.log(`${ok ? 'ok   ' : 'WRONG'} ${chain.name}: ${chain.blocks.length} blocks, ${rollbacks} rollbacks`)
}
console.log(`${right} of ${lines.length} chains are right`)
process.exitCode = right === lines.length && right > 0 ? 0 : 1
