/** `digits` divided by ten to the power of `scale`. */
type Decimal = readonly [digits: bigint, scale: number]

const ZERO: Decimal = [0n, 0]
const DECIMAL = /^(-?\d+)(?:\.(\d+))?(?:e([+-]\d{1,3}))?$/

/**
 * A count and some sums, kept exactly. A number counts as the decimal that JavaScript writes for it, so 0.1 and 0.2
 * make 0.3, and to take a record away leaves no trace of it.
 */
export class Tally {
  static readonly NONE = new Tally([])
  /** The count, and then for each summed field its sum and how many bigints went into that. Zeros at the end may be missing. */
  readonly #figures: readonly Decimal[]

  private constructor(figures: readonly Decimal[]) {
    this.#figures = figures
  }

  static ofRecord(amounts: readonly (number | bigint)[]): Tally {
    return Tally.parse([
      '1',
      ...amounts.flatMap((each) => [String(each), typeof each === 'bigint' ? '1' : '0']),
    ]) as Tally
  }

  /** `undefined` unless `spell` could have made these. */
  static parse(texts: readonly unknown[]): Tally | undefined {
    const figures: Decimal[] = []
    for (const text of texts) {
      const [, whole, fraction = '', exponent = 0] = (typeof text === 'string' && DECIMAL.exec(text)) || []
      if (whole === undefined) return undefined
      const scale = fraction.length - Number(exponent)
      figures.push(plus(ZERO, [BigInt(whole + fraction), scale], 1n))
    }
    return new Tally(figures)
  }

  get isZero(): boolean {
    return this.#figures.every(([digits]) => digits === 0n)
  }

  plus(other: Tally, sign: 1n | -1n = 1n): Tally {
    const figures: Decimal[] = []
    for (let at = 0; at < this.#figures.length || at < other.#figures.length; at++) {
      figures.push(plus(this.#figures[at] ?? ZERO, other.#figures[at] ?? ZERO, sign))
    }
    return new Tally(figures)
  }

  spell(): string[] {
    return this.#figures.map(spell)
  }

  get count(): number {
    return Number(spell(this.#figures[0] ?? ZERO))
  }

  /** A bigint if one went into it and it is whole, and else the nearest number. */
  sum(field: number): number | bigint {
    const [sum = ZERO, [bigints] = ZERO] = this.#figures.slice(1 + 2 * field)
    return bigints !== 0n && sum[1] === 0 ? sum[0] : Number(spell(sum))
  }
}

/** The result has the least scale that is not negative, so equal sums are spelled alike. */
function plus([a, aScale]: Decimal, [b, bScale]: Decimal, sign: bigint): Decimal {
  if (aScale === 0 && bScale === 0) return [a + sign * b, 0]
  let scale = Math.max(aScale, bScale)
  let digits = a * 10n ** BigInt(scale - aScale) + sign * b * 10n ** BigInt(scale - bScale)
  for (; scale > 0 && digits % 10n === 0n; scale--) digits /= 10n
  return [digits, scale]
}

function spell([digits, scale]: Decimal): string {
  return scale === 0 ? String(digits) : `${digits}e-${scale}`
}
