import { json, typed } from 'cairnstore'
import { defineEventHandler } from 'h3'
import { getStore } from '../store.js'

export default defineEventHandler(async () => {
  const counts = typed(await getStore(), json)
  const visits = await counts.transaction(async (tx) => {
    const next = ((await tx.get('/visits')) ?? 0) + 1
    tx.put('/visits', next)
    return next
  })
  return { visits }
})
