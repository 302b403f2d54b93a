// Puts one key after another, prints the number of each that was acknowledged, and closes once one is refused.

import { openStore } from 'cairnstore/config'
import { say } from '../../support/say.js'
import { keyOf, valueOf } from './stacks.js'

const [folder, most = Infinity] = process.argv.slice(2)
const store = await openStore(folder)
try {
  for (let index = 0; index < Number(most); index++) {
    await store.put(keyOf(index), valueOf(index))
    say(index)
  }
} catch (error) {
  console.error(error.message)
}
await store.close()
