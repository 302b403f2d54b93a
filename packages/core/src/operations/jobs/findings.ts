import type { Finding } from '../../contract/capabilities.js'

const MAX_LISTED = 10_000

/**
 * A job's findings in bounded memory: past a limit they are only counted. Repaired and unrepaired findings each have
 * their own limit, so repairs never crowd out the damage that is left.
 */
export class Findings {
  readonly #left: Finding[] = []
  readonly #repaired: Finding[] = []
  #moreLeft = 0
  #moreRepaired = 0

  add(finding: Finding): void {
    const list = finding.repaired ? this.#repaired : this.#left
    if (list.length < MAX_LISTED) list.push(finding)
    else if (finding.repaired) this.#moreRepaired++
    else this.#moreLeft++
  }

  /** What is left first, then what was repaired. */
  toArray(): Finding[] {
    const more = (count: number, repaired: boolean): Finding[] =>
      count === 0 ? [] : [{ message: `${count} more findings are not listed.`, repaired }]
    return [...this.#left, ...more(this.#moreLeft, false), ...this.#repaired, ...more(this.#moreRepaired, true)]
  }
}
