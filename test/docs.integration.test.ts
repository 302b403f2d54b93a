import { describe, expect, test } from 'vitest'
import { PAGES, blocksOf, runExamples, typeErrorsIn } from './support/docs.js'

// The quick run has the README.
describe.each(PAGES.slice(1).filter((page) => blocksOf(page).length > 0))('%s', (page) => {
  test('runs as it says', () => runExamples(page))
})

test('every program in the manual compiles under strict', () => {
  expect(typeErrorsIn(PAGES)).toBe('')
})
