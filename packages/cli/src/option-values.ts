import { InvalidArgumentError } from 'commander'
import type { KeyPart } from '#core'
import { DURATION, readDuration } from '#repository/times'

/** A parser for a whole number within bounds. */
export function wholeNumber(least: number, most = Number.MAX_SAFE_INTEGER): (text: string) => number {
  return (text) => {
    const value = /^-?\d+$/.test(text) ? Number(text) : NaN
    if (value >= least && value <= most) return value
    const bounds = most === Number.MAX_SAFE_INTEGER ? `${least} or more` : `from ${least} to ${most}`
    throw new InvalidArgumentError(`It must be a whole number, ${bounds}.`)
  }
}

/** Milliseconds. */
export function duration(text: string): number {
  const ms = readDuration(text)
  if (ms !== undefined) return ms
  throw new InvalidArgumentError(`It must be ${DURATION}.`)
}

/** Bytes a second. The unit is required, and so is its capital B, since 20Mb/s would be bits. */
export function rate(text: string): number {
  const [, amount, unit = '', binary] = /^(\d+(?:\.\d+)?) ?(?:([kKMGT])(i)?)?B(?:\/s)?$/.exec(text) ?? []
  const bytes = Number(amount) * (binary ? 1024 : 1000) ** (unit ? 'KMGT'.indexOf(unit.toUpperCase()) + 1 : 0)
  if (bytes > 0) return bytes
  throw new InvalidArgumentError('It must be a size above zero with a unit, such as 500kB, 20MB or 1GiB.')
}

/** The value of an indexed field. It is text unless it is spelled as another type, and quotes make it text again. */
export function fieldValue(text: string): KeyPart {
  if (/^-?[1-9]\d*$/.test(text) && String(Number(text)) !== text) {
    throw new InvalidArgumentError(
      `A number cannot hold all these digits exactly. Write ${text}n for a bigint, or '"${text}"' for text.`,
    )
  }
  if (/^(-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?|true|false)$/.test(text)) return JSON.parse(text) as number | boolean
  if (/^-?\d+n$/.test(text)) return BigInt(text.slice(0, -1))
  if (text.startsWith('hex:')) {
    if (/^hex:([\da-f]{2})*$/i.test(text)) return Buffer.from(text.slice(4), 'hex')
    throw new InvalidArgumentError('Bytes must be pairs of hexadecimal digits, as in hex:00ff.')
  }
  if (text.startsWith('date:')) {
    // A time without a zone would mean another moment on another machine.
    const date = /^date:\d{4}-\d\d-\d\d(T[\d:.]+(Z|[+-]\d\d:\d\d))?$/.test(text) ? new Date(text.slice(5)) : undefined
    // Date takes February 30 for a day in March.
    const day = text.slice(5, 15)
    if (date && !Number.isNaN(date.getTime()) && new Date(day).toISOString().startsWith(day)) return date
    throw new InvalidArgumentError('A date must be as in date:2026-01-31 or date:2026-01-31T12:00:00Z.')
  }
  try {
    return text.startsWith('"') ? (JSON.parse(text) as string) : text
  } catch {
    throw new InvalidArgumentError('Text that starts with a quote must be a JSON string.')
  }
}

export function fieldValues(text: string, earlier: readonly KeyPart[] = []): KeyPart[] {
  return [...earlier, fieldValue(text)]
}

/** For an option that may be given several times. */
export function repeated(text: string, earlier: readonly string[] = []): string[] {
  return [...earlier, text]
}
