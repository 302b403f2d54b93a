const QUOTED_LENGTH = 200

/** Ends the refusal of something that a back end can do only if it has its data to itself. */
export const IF_SOLE_WRITER = 'If nothing else writes to its data, make it with shared: false.'

/** Users' text for a message: quoted, cut short if long, and with nothing in it that a terminal would obey. */
export function quote(text: string): string {
  const shown = text.length > QUOTED_LENGTH ? `${text.slice(0, QUOTED_LENGTH)}…` : text
  return JSON.stringify(shown).replace(
    /[\u007f-\u009f\u2028-\u202e\u2066-\u2069]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  )
}

/** The message of anything that was thrown. */
export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error)
}

/** Changes what an error says, in its stack too. It stays the same object, so whoever catches it still knows it. */
export function reword(error: Error, message: string): void {
  const stack = error.stack?.replace(error.message ? `: ${error.message}` : /$/m, () => `: ${message}`)
  // These fail quietly on a frozen error, and get past the getter of a DOMException.
  Reflect.defineProperty(error, 'message', { value: message, writable: true, configurable: true })
  Reflect.defineProperty(error, 'stack', { value: stack, writable: true, configurable: true })
}

/** What a wrong argument is, for a message. Never its content, which may be large or secret. */
export function kindOf(value: unknown): string {
  if (value === null || value === undefined || typeof value === 'number') return String(value)
  if (Array.isArray(value)) return 'an array'
  if (value instanceof ArrayBuffer) return 'an ArrayBuffer'
  return typeof value === 'object' ? 'an object' : `a ${typeof value}`
}
