import { gc, scrub } from 'cairnstore'
import { getStore } from '../../store.js'

export async function POST() {
  const store = await getStore()
  const reports = [await scrub(store), await gc(store, { full: true })]
  const ran = reports.map((report) => report.ran.at(-1).type)
  return Response.json({ ran })
}
