import { quote } from '#core/internal'
import { type Contents, TORN, type Write } from './workload.js'

/** What a store may hold, given the writes that it acknowledged and those that it did not. */
export class Ledger {
  acknowledged = 0
  #certain = new Map<string, number>()
  /** Begun and not acknowledged, oldest first. Each may have been applied. */
  #doubtful: Write[] = []
  /** Keys of doubtful writes that an acknowledged one has replaced since. */
  readonly #replaced = new WeakMap<Write, Set<string>>()

  begin(write: Write): void {
    this.#doubtful.push(write)
    this.#replaced.set(write, new Set())
  }

  /** The lane's latest write has resolved. */
  acknowledge(lane: number): void {
    const index = this.#doubtful.findLastIndex((write) => write.lane === lane)
    const [write] = this.#doubtful.splice(index, 1) as [Write]
    for (const [key, version] of write.versions) {
      this.#certain.set(key, version)
      for (const older of this.#doubtful) this.#replaced.get(older)?.add(key)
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
    const live = (write: Write): Write['versions'] =>
      write.versions.filter(([key]) => !this.#replaced.get(write)?.has(key))
    const mayHold = (key: string, writes: Write[]): boolean =>
      writes.some((write) => live(write).some((each) => each[0] === key && each[1] === (found.get(key) ?? 0)))

    for (const key of new Set([...this.#certain.keys(), ...found.keys()])) {
      const [version = 0, certain = 0] = [found.get(key), this.#certain.get(key)]
      if (version === certain || mayHold(key, this.#doubtful)) continue
      if (version === TORN) problems.push(`Torn value: ${quote(key)} holds bytes that no write stored.`)
      else problems.push(`Lost write: ${quote(key)} must be ${describe(certain)}, and is ${describe(version)}.`)
    }
    this.#doubtful.forEach((write, index) => {
      // Only a put shows for sure that its batch was applied, since no other write has its version.
      const shown = live(write).find(([key, version]) => version > 0 && found.get(key) === version)
      const missing = live(write).find(([key]) => !mayHold(key, this.#doubtful.slice(index)))
      const deleted =
        this.#doubtful.filter((other) => other.lane === write.lane).length === 1
          ? live(write).find(([key, version]) => version === 0 && !found.has(key) && this.#certain.get(key))
          : undefined
      const applied = shown ?? deleted
      if (write.atomic && applied && missing) {
        problems.push(
          `Half a batch: its write of ${quote(applied[0])} was applied, and that of ${quote(missing[0])} not.`,
        )
      }
    })
    return problems
  }
}

function describe(version: number): string {
  return version === 0 ? 'absent' : `version ${version}`
}
