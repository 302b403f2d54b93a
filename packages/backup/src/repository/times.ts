// Times as people type and read them. The command's parser loads this, so it imports nothing.

const UNIT_MS: Partial<Record<string, number>> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 }
const ISO = /^(\d{4}-\d\d-\d\d)?(?:(?:^|[T ])(\d\d:\d\d)(?:(:\d\d)(?:[.,](\d+))?)? ?(Z|[+-]\d\d(?::?\d\d)?)?)?$/i
const DAY_MS = 86_400_000

export const DURATION = 'a time with a unit, such as 500ms, 30s, 15m, 12h or 7d'

/** Milliseconds. The unit is required: a bare 60 is a minute to some people and a blink to others. */
export function readDuration(text: string): number | undefined {
  const [, amount, unit = ''] = /^(\d+(?:\.\d+)?) ?([a-z]+)$/.exec(text) ?? []
  const ms = Math.ceil(Number(amount) * (UNIT_MS[unit] ?? NaN))
  return Number.isSafeInteger(ms) && ms > 0 ? ms : undefined
}

/**
 * The moments that the text can mean: none if it is no time, and two for a local time that a change of the clocks repeats.
 * A time without a day is today's, and a day without a time is its start.
 */
export function readMoments(text: string): number[] {
  const ago = text.endsWith(' ago') ? readDuration(text.slice(0, -4)) : undefined
  if (ago) return [Date.now() - ago]
  const match = text === '' ? null : ISO.exec(text)
  if (!match) return []
  const [, day = showMoment(Date.now()).slice(0, 10), minute = '00:00', second = ':00', fraction = '', zone] = match
  const wall = `${day}T${minute}${second}.${fraction.padEnd(3, '0').slice(0, 3)}`
  const asUtc = Date.parse(`${wall}Z`)
  // Date takes February 30 for a day in March.
  if (Number.isNaN(asUtc) || new Date(asUtc).toISOString() !== `${wall}Z`) return []
  if (zone) {
    const moment = Date.parse(wall + zone.toUpperCase().replace(/^(.\d\d):?(\d\d)?$/, (_, h, m = '00') => `${h}:${m}`))
    return Number.isNaN(moment) ? [] : [moment]
  }
  const offsets = new Set([asUtc - DAY_MS, asUtc + DAY_MS].map(offsetAt))
  return [...offsets].map((offset) => asUtc - offset).filter((moment) => showMoment(moment).startsWith(wall))
}

/** ISO 8601 in local time, with its offset. */
export function showMoment(moment: number | Date): string {
  const offset = offsetAt(Number(moment))
  const wall = new Date(Number(moment) + offset).toISOString().slice(0, -1)
  return wall + (offset < 0 ? '-' : '+') + new Date(Math.abs(offset)).toISOString().slice(11, 16)
}

export function showSpan({ from, to }: { from: Date; to: Date }): string {
  return from < to ? `${showMoment(from)} to ${showMoment(to)}` : showMoment(from)
}

function offsetAt(moment: number): number {
  return -60_000 * new Date(moment).getTimezoneOffset()
}
