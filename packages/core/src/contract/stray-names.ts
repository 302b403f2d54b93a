import { InvalidArgumentError } from './errors.js'
import { quote } from './messages.js'

/** Our options that travel down with a call, also when a job passes its own on. */
const CALL_OPTIONS: ReadonlySet<string> = new Set([
  ...[
    'signal',
    'lockToken',
    'readAt',
    'transaction',
    'snapshot',
    'uncached',
    'withBlobs',
    'watcher',
    'wrappedBy',
    'declaredIndexes',
  ],
  ...['createIfMissing', 'readOnly', 'raw', 'acceptLayout', 'alone', 'forRestore', 'top', 'sharedStack'],
  ...['sync', 'ttlMs', 'expiresAt', 'replays', 'replicates', 'allowsRecords'],
  ...['atomic', 'expect', 'expectRanges', 'expectHidden', 'soleWriter', 'despiteDamage'],
  ...['counted', 'onProgress', 'dryRun', 'salvage', 'full', 'required', 'name', 'slice'],
])

/** The options that it does harm to ignore, each with what other libraries call it, as `fold` spells that. */
const SPELLINGS: Record<string, RegExp> = {
  expiresAt: /^(expir(es?|y)at|[ep]xat)$/,
  ttlMs: /^(ttl.*|.*ttl|expir.*|exp|[ep]x|maxage|lifetime|timetolive)$/,
  sync: /^(f(data)?sync|synced|synchronous|flush|durable|durability)$/,
  expect: /^(expect(ed|ing|ations?)|except|[nx]x|onlyif.*|if(none)?match|ifnotexists|ifabsent|ifversion|nooverwrite)$/,
  atomic: /^atomically$/,
  signal: /^abortsignal$/,
  readOnly: /^readonly$/,
  createIfMissing: /^filemustexist$/,
  dryRun: /^dry$/,
}

/** The names that have passed `checkSpelling`, which every store of a stack runs on every call. */
const harmless = new Set(CALL_OPTIONS)
const MAX_HARMLESS = 256

/**
 * Refuses a field that is not among `known`, as in `A query takes prefix, gt, ..., but no "start".`
 * One that is `undefined` asks for nothing, and passes.
 */
export function checkFields(what: string, given: object, known: readonly string[]): void {
  for (const name in given) if (!known.includes(name) && isSet(given, name)) throw notAmong(what, name, known)
}

/** The same for options that say which keys are meant. Those that travel with any call pass too. */
export function checkSelection(what: string, options: object, known: readonly string[]): void {
  for (const name in options) {
    if (!known.includes(name) && !CALL_OPTIONS.has(name) && isSet(options, name)) throw notAmong(what, name, known)
  }
}

/** Refuses a name that is a slip for one of our options, or another library's word for it. Any other may be a wrapper's. */
export function checkSpelling(given: object, name: string): void {
  if (harmless.has(name) || !isSet(given, name)) return
  const meant = meantBy(name, Object.keys(SPELLINGS))
  if (meant) throw new InvalidArgumentError(`There is no option ${quote(name)}. ${advise(meant)}`)
  if (harmless.size < MAX_HARMLESS) harmless.add(name)
}

/** Refuses what one operation of a batch or transaction would ignore, though it was meant to change the write. */
export function checkOperationFields(given: object): void {
  for (const name in given) {
    if (name === 'type' || name === 'key' || name === 'value' || name === 'ttlMs' || name === 'expiresAt') continue
    if (!isSet(given, name)) continue
    if (name === 'sync' || name === 'expect' || name === 'options') {
      throw new InvalidArgumentError(
        `One operation takes ttlMs or expiresAt, but no ${quote(name)}. Give other options to the whole batch or transaction.`,
      )
    }
    checkSpelling(given, name)
  }
}

function isSet(given: object, name: string): boolean {
  return Reflect.get(given, name) !== undefined
}

function notAmong(what: string, name: string, known: readonly string[]): InvalidArgumentError {
  const meant = meantBy(name, known)
  const advice = meant ? ` ${advise(meant)}` : ''
  return new InvalidArgumentError(`${what} takes ${known.join(', ')}, but no ${quote(name)}.${advice}`)
}

function advise(meant: string): string {
  return `Did you mean ${meant}${meant === 'ttlMs' ? ', the time to live in milliseconds' : ''}?`
}

function meantBy(name: string, known: readonly string[]): string | undefined {
  const folded = fold(name)
  return known.find((each) => SPELLINGS[each]?.test(folded) === true || isSlip(folded, fold(each)))
}

function fold(name: string): string {
  return name.toLowerCase().replace(/[-_]/g, '')
}

/** Whether they differ by at most one letter that is added, dropped, changed, or swapped with the next. */
function isSlip(a: string, b: string): boolean {
  if (Math.abs(a.length - b.length) > 1) return false
  let at = 0
  while (at < a.length && a[at] === b[at]) at++
  const rest = (fromA: number, fromB: number): boolean => a.slice(at + fromA) === b.slice(at + fromB)
  return rest(1, 0) || rest(0, 1) || rest(1, 1) || (a[at] === b[at + 1] && a[at + 1] === b[at] && rest(2, 2))
}
