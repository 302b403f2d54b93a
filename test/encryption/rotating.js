// Runs gc on the stack in a folder beside four writers, and prints each write before and after it. It never ends by itself.
import { gc } from 'cairnstore'
import { openStore } from 'cairnstore/config'
import { say } from '../support/say.js'

const [folder, count, round] = process.argv.slice(2)
const store = await openStore(folder)
const print = (...line) => say(JSON.stringify(line))

async function write(writer) {
  // Every eighth key is a writer's, so that the rest is left to gc.
  for (let step = 0; ; step++) {
    const key = `/users/${String(((step * 37 * 4 + writer) * 8) % count).padStart(5, '0')}`
    const value = step % 5 === 4 ? null : `ada-${round}-${step}@example.com`
    print('begins', key, value)
    await (value === null ? store.delete(key) : store.put(key, Buffer.from(value)))
    print('wrote', key, value)
    await new Promise(setImmediate)
  }
}

for (const writer of [0, 1, 2, 3]) void write(writer)
const { ran } = await gc(store, {
  maxBytesPerSecond: 1e6,
  onProgress: ({ path, done }) => path === 'encrypted' && print('done', done),
})
print('ended', ran[0].result.notes)
