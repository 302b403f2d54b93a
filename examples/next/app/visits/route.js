import { json, typed } from 'cairnstore'
import { getStore } from '../../store.js'

export async function POST() {
  const counts = typed(await getStore(), json)
  const visits = await counts.transaction(async (tx) => {
    const next = ((await tx.get('/visits')) ?? 0) + 1
    tx.put('/visits', next)
    return next
  })
  return Response.json({ visits })
}
