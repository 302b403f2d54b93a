import { quote } from '#kit'
import { type Contents, TORN, type Write } from './workload.js'

/** A write that was begun and not acknowledged, so it may have been applied. */
interface Doubt extends Omit<Write, 'versions'> {
  /** Without the keys that an acknowledged write has replaced since. */
  versions: Map<string, number>
}

/** What a store may hold, given the writes that it acknowledged and those that it did not. */
export class Ledger {
  acknowledged = 0
  #certain = new Map<string, number>()
  /** Oldest first. */
  #doubtful: Doubt[] = []

  begin({ lane, atomic, versions }: Write): void {
    this.#doubtful.push({ lane, atomic, versions: new Map(versions) })
  }

  /** The lane's latest write has resolved. */
  acknowledge(lane: number): void {
    const index = this.#doubtful.findLastIndex((doubt) => doubt.lane === lane)
    const [{ versions }] = this.#doubtful.splice(index, 1) as [Doubt]
    for (const [key, version] of versions) {
      this.#certain.set(key, version)
      for (const older of this.#doubtful) older.versions.delete(key)
    }
    this.acknowledged++
  }

  /** Judges the contents of a store that has recovered. What they show of doubtful writes is certain from now on. */
  settle(contents: Contents): string[] {
    const problems = this.judge(contents)
    this.#certain = new Map(contents)
    this.#doubtful = []
    return problems
  }

  /** How the contents break the store's promises. */
  judge(contents: Contents): string[] {
    const found = new Map(contents)
    const problems = found.size < contents.length ? ['A key is listed twice.'] : []
    /** The doubtful writes that would give the key what it holds. */
    const explaining = (key: string): Doubt[] =>
      this.#doubtful.filter(({ versions }) => versions.get(key) === (found.get(key) ?? 0))
    const changed = (key: string): boolean => (found.get(key) ?? 0) !== (this.#certain.get(key) ?? 0)

    for (const key of new Set([...this.#certain.keys(), ...found.keys()])) {
      if (!changed(key) || explaining(key).length > 0) continue
      const [is, must] = [found.get(key), this.#certain.get(key)]
      if (is === TORN) problems.push(`Torn value: ${quote(key)} holds bytes that no write stored.`)
      else problems.push(`Lost write: ${quote(key)} must be ${describe(must)}, and is ${describe(is)}.`)
    }
    this.#doubtful.forEach((doubt, index) => {
      const keys = [...doubt.versions.keys()]
      const later = this.#doubtful.slice(index)
      const applied = keys.find((key) => changed(key) && explaining(key).length === 1 && explaining(key)[0] === doubt)
      const missing = keys.find((key) => !explaining(key).some((each) => later.includes(each)))
      if (!doubt.atomic || !applied || !missing) return
      problems.push(`Half a batch: its write of ${quote(applied)} was applied, and that of ${quote(missing)} not.`)
    })
    return problems
  }
}

function describe(version: number | undefined): string {
  return version ? `version ${version}` : 'absent'
}
