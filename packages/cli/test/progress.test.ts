import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { ProgressDisplay } from '../src/terminal/progress.js'

beforeEach(() => {
  vi.useFakeTimers()
  vi.stubEnv('TERM', 'xterm')
})
afterEach(() => {
  vi.useRealTimers()
  vi.unstubAllEnvs()
})

function displayOn(properties) {
  const written = []
  return { written, display: new ProgressDisplay({ ...properties, write: (text) => written.push(text) }) }
}

test('a pipe gets a plain line after a second, and then every five', () => {
  const { display, written } = displayOn({})
  for (let done = 0; done <= 20; done++) {
    display.show({ label: 'scrub \u001b', done, total: 20 })
    vi.advanceTimersByTime(500)
  }
  display.end()
  expect(written).toEqual([' 10% scrub \\u001b\n', ' 60% scrub \\u001b\n'])
})

test('a terminal gets a bar that fits its width and is taken away at the end', () => {
  const { display, written } = displayOn({ isTTY: true, columns: 36 })
  display.show({ label: 'import everything', done: 0, total: 4 })
  display.show({ label: 'import everything', done: 1, total: 4 })
  vi.advanceTimersByTime(200)
  expect(written).toContain(`${'█'.repeat(6)}${'░'.repeat(18)}  25% import`)
  display.end()
  expect(written.at(-1)).toBe('\u001b[2K')
  expect(vi.getTimerCount()).toBe(0)
})
