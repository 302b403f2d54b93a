import { readFileSync } from 'node:fs'
import { expect, test } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { edit, sqlite } from './stores.js'

const PAGE = 4096

test('a salvage takes no row from the pages of a long value', async () => {
  const folder = tempFolder()
  const file = sqlite.fileIn(folder)
  await using store = sqlite.create(folder)
  await store.put('/gone', Buffer.from('old'))
  await store.close()
  const leaf = readFileSync(file).subarray(2 * PAGE, 3 * PAGE)

  // The value's end fills a page, after the four bytes that lead to the next one.
  await store.open()
  await store.delete('/gone')
  await store.put('/long', Buffer.concat([Buffer.alloc(1000), leaf.subarray(4)]))
  await store.close()
  edit(file, (bytes) => void (bytes[0] ^= 1))

  await store.open({ salvage: true })
  expect(await store.queryKeys().toArray()).toEqual(['/long'])
})
