import type { CrashPhase } from './protocol.js'

const FIRST_GUESS_MS = 20
/** After so many misses, a phase is too short to aim within, and the kill comes as it begins. */
const MAX_MISSES = 4

/** Times one process's kill, so that kills are spread over the whole of the phase that they are aimed at. */
export class KillTimer {
  /** The phase that the process is in. */
  phase: CrashPhase = 'open'

  readonly #durations: Map<CrashPhase, number>
  readonly #fraction: number
  readonly #kill: () => void
  #aim: CrashPhase | undefined
  #enteredAt = 0
  #misses = 0
  #timer: NodeJS.Timeout | undefined

  /**
   * @param fraction - How far into the phase to kill.
   * @param durations - How long each phase took when it last ran to its end. Shared with later processes.
   */
  constructor(aim: CrashPhase | undefined, fraction: number, durations: Map<CrashPhase, number>, kill: () => void) {
    this.#aim = aim
    this.#fraction = fraction
    this.#durations = durations
    this.#kill = kill
  }

  enter(phase: CrashPhase): void {
    this.phase = phase
    this.#enteredAt = performance.now()
    if (phase !== this.#aim) return
    if (this.#misses >= MAX_MISSES) this.#kill()
    else this.#timer = setTimeout(this.#kill, this.#fraction * (this.#durations.get(phase) ?? FIRST_GUESS_MS))
  }

  leave(phase: CrashPhase): void {
    this.stop()
    this.#durations.set(phase, performance.now() - this.#enteredAt)
    this.phase = 'writes'
    if (phase !== this.#aim) return
    this.#misses++
    // A process opens only once. The other phases come round again.
    if (phase === 'open') this.#aim = 'writes'
  }

  stop(): void {
    clearTimeout(this.#timer)
  }
}
