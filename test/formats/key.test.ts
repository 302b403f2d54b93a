import { readFileSync } from 'node:fs'
import { expect, test } from 'vitest'
import { compareKeys, key, parseKey } from 'cairnstore'

const samples = JSON.parse(readFileSync(new URL('samples/key/v1.json', import.meta.url), 'utf8'))
const partOf = {
  boolean: (text) => text === 'true',
  number: Number,
  bigint: BigInt,
  date: (text) => new Date(text),
  bytes: (text) => new Uint8Array(Buffer.from(text, 'hex')),
  string: String,
}

test.each(samples)('the sample $key is still the key of its $type', ({ type, value, key: stored }) => {
  expect(key(partOf[type](value))).toBe(stored)
  expect(parseKey(stored)).toStrictEqual([partOf[type](value)])
})

test('the samples are listed in the order of their parts, and sort so', () => {
  const keys = samples.map((sample) => sample.key)
  expect(keys.toSorted(compareKeys)).toEqual(keys)
})
