import { type Datastore, type JobOptions, type JobResult, UnsupportedError } from '#core'
import { BLOBS_PREFIX, type Slice, boundsOfPrefix, intersect, rangeOfSlice } from '#kit'
import { isClaimed } from './claim.js'
import { type Version, versionOf } from './keys.js'
import { DELETES_PER_BATCH, type Site, deleteRevoked, findHead, revoke } from './versions.js'

type Verdict = 'current' | 'garbage' | 'claimed' | 'unknown'

export const OF_A_REPLICA =
  "It is a replica, and a blob that is still arriving would look abandoned, so only its source's gc sweeps " +
  'blobs. If the replica no longer follows a source, promote it.'

/** Deletes the keys of the versions that no name has and nobody is writing. */
export async function sweep(
  site: Site,
  abandonedAfterMs: number,
  slice: Slice,
  options: JobOptions,
): Promise<JobResult> {
  const { store } = site
  const judge = async (version: Version): Promise<Verdict> => {
    try {
      const { head, damage } = await findHead(store, version.name, options)
      if (damage) return 'unknown'
      if (head?.id === version.id) return 'current'
      if (await isClaimed(store, version, abandonedAfterMs, options)) return 'claimed'
      return options.dryRun || (await revoke(site, version, options)) ? 'garbage' : 'current'
    } catch (error) {
      if (error instanceof UnsupportedError) return 'unknown'
      throw error
    }
  }

  const counts: Record<Verdict, number> = { current: 0, garbage: 0, claimed: 0, unknown: 0 }
  let done = 0
  for await (const { version, keys, last } of runsOfKeys(store, slice, options)) {
    if (version) {
      const verdict = await judge(version)
      const isBack = verdict === 'garbage' && !options.dryRun && !(await deleteRevoked(store, version, keys, options))
      counts[isBack ? 'current' : verdict] += keys.length
    }
    options.onProgress?.({ done: (done += keys.length) })
    if (await slice.step(keys.join('').length, last)) break
  }
  const { garbage, claimed, unknown } = counts
  const notes = [
    garbage > 0 && `${options.dryRun ? 'Would delete' : 'Deleted'} ${garbage} keys of unfinished or replaced blobs.`,
    claimed > 0 && `Kept ${claimed} keys of writes that are under way, or not yet abandoned.`,
    unknown > 0 && `Kept ${unknown} keys of blobs whose heads are damaged or in a later format. A scrub names them.`,
  ]
  return { notes: notes.filter((note) => note !== false) }
}

interface Run {
  version: Version | undefined
  keys: string[]
  last: string
}

/** The keys beneath the prefix, in short runs that each belong to one version, or to none. */
async function* runsOfKeys(store: Datastore, slice: Slice, options: JobOptions): AsyncGenerator<Run, void> {
  const bounds = intersect(rangeOfSlice(slice), boundsOfPrefix(BLOBS_PREFIX))
  let run: Run | undefined
  for await (const key of store.queryKeys(bounds, options)) {
    const version = versionOf(key)
    const isSame = run?.version?.id === version?.id && run?.version?.name === version?.name
    if (run && (!isSame || run.keys.length === DELETES_PER_BATCH)) {
      yield run
      run = undefined
    }
    run ??= { version, keys: [], last: key }
    run.keys.push((run.last = key))
  }
  if (run) yield run
}
