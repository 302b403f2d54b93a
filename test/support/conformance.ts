import { conformanceCases } from 'cairnstore/testing'
import { expect, test } from 'vitest'

/** Declares the cases of the conformance suite that apply to the subject, so that none is ever skipped. */
export async function conform(subject, { declare = test, applies = (each) => each.applies() } = {}) {
  for (const each of conformanceCases(subject)) {
    if (await applies(each)) declare(each.name, async () => expect(await each.run()).toEqual({}))
  }
}
