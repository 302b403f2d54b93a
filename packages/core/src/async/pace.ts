import { nextTurn } from '#platform'

/** How long calls that never wait for I/O may keep the event loop. */
const SLICE_MS = 2
const CALLS_PER_CLOCK_READ = 16

let calls = 0
let turn: Promise<void> | undefined
let sliceStart = 0
let overdue = false

/** The event loop's next turn, if this one has gone on too long. For loops: `await breathe()`. */
export function breathe(): Promise<void> | undefined {
  if (!turn) {
    sliceStart = performance.now()
    turn = nextTurn().then(() => {
      turn = undefined
      overdue = false
    })
  }
  overdue ||= performance.now() - sliceStart > SLICE_MS
  return overdue ? turn : undefined
}

/** A call's result, held back for a turn if need be, so that a loop of awaited calls lets timers and I/O run. */
export function paced<T>(value: T): T | Promise<T> {
  if (!overdue && ++calls < CALLS_PER_CLOCK_READ) return value
  calls = 0
  return breathe()?.then(() => value) ?? value
}
