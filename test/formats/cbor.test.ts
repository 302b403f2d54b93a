import { readFileSync } from 'node:fs'
import { expect, test } from 'vitest'
import { cbor } from 'cairnstore/cbor'

const sample = readFileSync(new URL('samples/cbor/v1.cbor', import.meta.url))
const value = {
  plain: [null, undefined, true, 'é😀', Uint8Array.of(0, 255)],
  numbers: [0, -0, -1, 1.5, 0.1, NaN, Infinity, 2 ** 53 - 1, 2 ** 53],
  bigints: [0n, 5n, -5n, 2n ** 128n],
  dates: [new Date(0), new Date('2024-02-29T12:30:00.001Z')],
  set: new Set(['b', 'a']),
  map: new Map([
    [2n, { z: 1, a: 2 }],
    ['1', []],
  ]),
}

test('the sample reads whole', () => {
  expect(cbor.decode(sample)).toStrictEqual(value)
})

test('its value is still written as the same bytes, so an expectation of it holds', () => {
  expect(Buffer.from(cbor.encode(value))).toEqual(sample)
})
