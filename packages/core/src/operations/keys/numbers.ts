// Numbers and bigints as text that sorts. A letter gives the count of whole digits, so 5 is `a5` and 12.5 is `b12_5`.

const LETTERS = 'abcdefghijklmnopqrstuvwxyz'
/** The most whole digits that a letter can count. Beyond this, JavaScript writes a number with an exponent. */
const MOST_LETTERED = 21
const LARGE = 'y'
const INFINITE = 'z'
/** Starts a number below 0.000001. It sorts after 0 and before `a0_`. */
const TINY = 'a0:'
const TINY_BIAS = 1000
/** Ends a negative number, so that -5 sorts after -5.5. */
const NEGATIVE_END = '~'

const FORWARD = `0123456789:_${LETTERS}${LETTERS.toUpperCase()}`
const BACKWARD = [...`${LETTERS}${LETTERS.toUpperCase()}:_0123456789`].reverse().join('')

export function spellNumber(value: number | bigint): string {
  if (value >= 0 && Number.isSafeInteger(value)) return spellWhole(String(value))
  return value < 0 ? mirror(spellMagnitude(String(-value))) + NEGATIVE_END : spellMagnitude(String(value))
}

/** The number as JavaScript writes it, if `spellNumber` made the text. */
export function readNumber(text: string, type: 'number' | 'bigint'): string {
  return text.endsWith(NEGATIVE_END) ? `-${readMagnitude(mirror(text.slice(0, -1)), type)}` : readMagnitude(text, type)
}

function readMagnitude(text: string, type: 'number' | 'bigint'): string {
  if (text === INFINITE) return 'Infinity'
  const [head = '', digits = ''] = text.split('_')
  if (text.startsWith(TINY)) return `0.${digits}e${Number(head.slice(TINY.length)) - TINY_BIAS + 1}`
  if (text.startsWith(LARGE)) return type === 'bigint' ? digits : `0.${digits}e${head.slice(1)}`
  return text.slice(1).replace('_', '.')
}

function spellMagnitude(decimal: string): string {
  if (decimal === 'Infinity') return INFINITE
  const exponentAt = decimal.indexOf('e')
  if (exponentAt >= 0) {
    const digits = decimal.slice(0, exponentAt).replace('.', '')
    const exponent = Number(decimal.slice(exponentAt + 1))
    return exponent < 0 ? `${TINY}${TINY_BIAS + exponent}_${digits}` : spellLarge(exponent + 1, digits)
  }
  const pointAt = decimal.indexOf('.')
  if (pointAt >= 0) return LETTERS.charAt(pointAt - 1) + decimal.replace('.', '_')
  if (decimal.length > MOST_LETTERED) return spellLarge(decimal.length, decimal)
  return spellWhole(decimal)
}

function spellWhole(digits: string): string {
  return LETTERS.charAt(digits.length - 1) + digits
}

function spellLarge(wholeDigits: number, digits: string): string {
  return `${LARGE}${String(wholeDigits).padStart(4, '0')}_${digits}`
}

/** Reverses the order of magnitudes. It is its own inverse. */
function mirror(text: string): string {
  let mirrored = ''
  for (const character of text) mirrored += BACKWARD.charAt(FORWARD.indexOf(character))
  return mirrored
}
