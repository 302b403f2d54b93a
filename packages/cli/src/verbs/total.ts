import type { KeyPart } from '#core'
import { total as totalOf } from '#indexes'
import { quote } from '#kit'
import type { Invocation } from '../invocation.js'

/** `cairnstore total` */
export async function total(
  run: Invocation,
  _options: unknown,
  directory: string,
  index: string,
  equals: KeyPart[] | undefined,
): Promise<void> {
  const { count, sums } = await run.reading(directory, ({ store }) =>
    totalOf(store, index, { equals, signal: run.signal }),
  )
  const all = Object.entries(sums)
  // Most readers of JSON would round a bigint that was written as a number.
  const exact = Object.fromEntries(all.map(([field, sum]) => [field, typeof sum === 'bigint' ? String(sum) : sum]))
  await run.result({ count, sums: exact }, [
    `Count: ${count}`,
    ...all.map(([field, sum]) => `Sum of ${quote(field)}: ${sum}`),
  ])
}
