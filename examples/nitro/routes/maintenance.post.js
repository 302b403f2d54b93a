import { gc, scrub } from 'cairnstore'
import { defineEventHandler } from 'h3'
import { getStore } from '../store.js'

export default defineEventHandler(async () => {
  const store = await getStore()
  const reports = [await scrub(store), await gc(store, { full: true })]
  const ran = reports.map((report) => report.ran.at(-1).type)
  return { ran }
})
