/** What a terminal obeys, or what reorders or breaks a line, bar the line feed. */
const OBEYED = /[^\P{Cc}\n]|[\u2028\u2029\p{Bidi_Control}]/gu

/** The text with everything that a terminal would obey written as `\uXXXX`. Line feeds stay. */
export function harmless(text: string): string {
  return text.replace(OBEYED, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`)
}

/** A key on one line: as it is, or as a JSON string if that is not safe. No key starts with a quote. */
export function showKey(key: string): string {
  return key.includes('\n') || harmless(key) !== key ? toJson(key) : key
}

/** JSON on one line that is safe to show. */
export function toJson(value: unknown): string {
  return harmless(JSON.stringify(value))
}
