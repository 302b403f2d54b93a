import { expect, test } from 'vitest'
import { typeErrorsOf } from '../../../test/support/docs.js'

test('the type of the values is inferred from a schema', () => {
  const program = `
    import { type Datastore, type FullTransaction, typed } from 'cairnstore'
    import * as v from 'valibot'
    import { z } from 'zod'

    declare const store: Datastore, tx: FullTransaction
    const [byZod, byValibot] = [typed(store, z.object({ n: z.number() })), tx.as(v.object({ n: v.number() }))]
    export const found: (number | undefined)[] = [(await byZod.get('/a'))?.n, (await byValibot.get('/a'))?.n]
    // @ts-expect-error
    await byZod.put('/a', { n: 'text' })
    // @ts-expect-error
    byValibot.put('/a', { n: 'text' })`
  expect(typeErrorsOf({ 'schemas.ts': program })).toBe('')
})
