// `key()` spells a part with a digit or a dash in a way that nobody types: `globex-2` is stored as `globex:-2$`.

import { type Datastore, type KeyPart, key } from '#core'
import { normalizePrefix, quote } from '#kit'
import type { Invocation } from './invocation.js'
import { fieldValue } from './option-values.js'

/** The key or prefix, with these parts after it. An empty one stays empty, since a script's unset variable looks so. */
export function withParts(start: string | undefined, parts: readonly KeyPart[]): string {
  return start === '' ? start : normalizePrefix(start ?? '/') + key(...parts)
}

/** For a key or prefix that found nothing: says so if the store has it as `key()` spells its parts. */
export async function pointToParts(
  run: Invocation,
  store: Datastore,
  given: string | undefined,
  kind: 'key' | 'prefix',
): Promise<void> {
  const names = normalizePrefix(given ?? '/')
    .split('/')
    .slice(1)
  const options = { signal: run.signal }
  const exists = async (path: string, isLast: boolean): Promise<boolean> =>
    isLast && kind === 'key'
      ? store.has(path, options)
      : (await store.queryKeys({ prefix: path, limit: 1, ordered: false }, options).toArray()).length > 0

  let [typed, stored] = ['', '']
  const parts: string[] = []
  for (const [at, name] of names.entries()) {
    const spellings = [
      ...(parts.length === 0 ? [{ spelled: `/${name}`, argument: undefined }] : []),
      ...readingsOf(name),
    ]
    let found: (typeof spellings)[0] | undefined
    for (const each of spellings) {
      // A spelling may be too long for the store, which then does not have it.
      if (!found && (await exists(stored + each.spelled, at === names.length - 1).catch(() => false))) found = each
    }
    if (!found) return
    stored += found.spelled
    if (found.argument === undefined) typed += found.spelled
    else parts.push(`--part ${forShell(found.argument)}`)
  }
  if (parts.length === 0) return
  const [what, flag] = kind === 'key' ? ['the key', ''] : ['keys beneath', '--prefix ']
  run.warn(
    `The store has ${what} ${quote(stored)}, as key() spells it. Give that by its parts: ${flag}${forShell(typed || '/')} ${parts.join(' ')}`,
  )
}

/** The name as text, and as whatever other type `--part` would take it for. */
function readingsOf(name: string): { spelled: string; argument: string }[] {
  return [name, JSON.stringify(name)].flatMap((argument) => {
    try {
      return { spelled: key(fieldValue(argument)), argument }
    } catch {
      return []
    }
  })
}

function forShell(text: string): string {
  return /^[\w@.:/+-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`
}
