// Encodes a string as a part of a key, so that keys sort as the strings do, whatever parts follow.
//
// Each part is followed by `/`, which sorts after a space, `-` and `.`. Left as they are, those characters would put
// `/a.b/x` before `/a/x`. So from the first character that sorts at or before `:`, the rest of the string is enclosed
// in `:` and `$`. Inside, the end mark `$` sorts before the others, once those up to `%` are escaped. For example,
// `ann@example.com` becomes `ann@example:.com$`.

const OPEN = ':'
const CLOSE = '$'
/** Sorts after `.` and whatever may follow that, and before `0`. */
const SLASH = '.~|'
/** A `.` before a character that would sort after `SLASH`. */
const HIGH_DOT = '.~_'

const PLAIN = /^[;-}\xa0-\uffff]+$/
const FIRST_ENCLOSED = /[^;-\uffff]/
const TO_ESCAPE = /[^&-}\xa0-\uffff]|\/|\.(?=[\xa0-\uffff])/g
const ESCAPES = /\.~[|_]|[%~][0-9a-f]{2}/g

export function spellString(value: string): string {
  if (PLAIN.test(value)) return value
  const at = value === '' ? 0 : value.search(FIRST_ENCLOSED)
  return at < 0 ? escape(value) : escape(value.slice(0, at)) + OPEN + escape(value.slice(at)) + CLOSE
}

/** The string, if `spellString` made the text. */
export function readString(text: string): string {
  const escaped = text.endsWith(CLOSE) ? text.slice(0, -1).replace(OPEN, '') : text
  return escaped.replace(ESCAPES, (found) => {
    if (found === SLASH) return '/'
    return found === HIGH_DOT ? '.' : String.fromCharCode(parseInt(found.slice(1), 16))
  })
}

function escape(text: string): string {
  return text.replace(TO_ESCAPE, (character) => {
    if (character === '/') return SLASH
    if (character === '.') return HIGH_DOT
    return (character < '~' ? '%' : '~') + character.charCodeAt(0).toString(16).padStart(2, '0')
  })
}
