import { isUnder, quote } from '#kit'

const MAX_NAME_BYTES = 255
/** Windows takes these for separators, streams or devices, or drops them, and so would write somewhere else. */
const NOT_ON_WINDOWS = /[\\:*?"<>|\p{Cc}]|[. ]$|^(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[\d¹²³]) *(\.|$)/iu

/** Why these parts of a key cannot be the folders and the name of a file, if they cannot. */
export function whyNoFile(parts: readonly string[], platform = process.platform): string | undefined {
  for (const part of parts) {
    if (part === '') return 'a path cannot have an empty part'
    if (part === '.' || part === '..' || part.includes('\0') || (platform === 'win32' && NOT_ON_WINDOWS.test(part))) {
      return `${quote(part)} cannot be the name of a file`
    }
    if (Buffer.byteLength(part) > MAX_NAME_BYTES) return `a file's name can have at most ${MAX_NAME_BYTES} bytes`
  }
  return undefined
}

/**
 * Tells of each key, given in order, whether other keys lie beneath it. Those need not come next (`/a`, `/a.txt`,
 * `/a/b`), so a key is held back for as long as the keys after it start with it.
 */
export async function* markParents(
  keys: AsyncIterable<string>,
  counts: (key: string) => boolean,
): AsyncGenerator<{ key: string; isParent: boolean }> {
  const held: { key: string; isParent: boolean }[] = []
  for await (const key of keys) {
    const kept = held.findLastIndex((each) => key.startsWith(each.key)) + 1
    yield* held.splice(kept)
    for (const each of held) each.isParent ||= isUnder(key, each.key) && counts(key)
    held.push({ key, isParent: false })
  }
  yield* held
}
