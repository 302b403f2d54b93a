import { crashTest } from 'cairnstore/testing'

/** SIGKILLs, all on one store, so that each recovery builds on those before. */
export async function run({ stack, seed, count, location }, tally) {
  const all = ['writes', 'gc', 'scrub', ...(stack === 'flatfs' ? [] : ['repair']), 'open', 'check']
  const phases = all.map((_, index) => all[(index + seed) % all.length])
  const module = new URL(`crash-subject.js?${stack}`, import.meta.url)
  const { kills } = await crashTest({ module, location, seed, kills: count, phases })
  for (const [phase, times] of Object.entries(kills)) if (times > 0) tally.pass(`during ${phase}`, times)
}
