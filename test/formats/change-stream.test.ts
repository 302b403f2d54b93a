import { readFileSync } from 'node:fs'
import { gunzipSync } from 'node:zlib'
import { remoteJournal } from 'cairnstore/replica'
import { expect, test } from 'vitest'
import { listen } from '../../packages/replica/test/support.js'
import { briefs } from '../journal/support.js'

test('a response in protocol 1 is read whole', async () => {
  const body = gunzipSync(readFileSync(new URL('samples/change-stream/v1.ndjson.gz', import.meta.url)))
  const url = await listen((_request, response) => response.writeHead(200, { 'cairnstore-protocol': '1' }).end(body))
  expect(await briefs(remoteJournal(url).changes())).toEqual([
    'data /a=one@1 /empty=@1',
    'checkpoint 1',
    `data /a=-@2 /large=${'x'.repeat(200_000)}@2`,
    'checkpoint 2',
    'rewind 1 /a=one@1 /large=-@1',
    'checkpoint 1',
  ])
})
