import { isUtf8 } from 'node:buffer'
import { type Dirent, lstatSync } from 'node:fs'
import { opendir } from 'node:fs/promises'
import { join } from 'node:path'
import { InvalidArgumentError } from '#core'
import { breathe, quote } from '#kit'

/** A file, or something that is passed over. `name` is relative to the top, with `/` between its parts. */
export type Found = { name: string; path: string; size: number } | { name: string; skipped: string }

/** Everything beneath a folder, in no order. It follows no symbolic link. */
export async function* walkFolder(
  folder: string,
  avoid: readonly string[],
  signal: AbortSignal,
  above = '',
): AsyncGenerator<Found> {
  // Names come as bytes, because as text one that is not UTF-8 would pass for another.
  for await (const entry of await opendir(folder, { encoding: 'buffer' as BufferEncoding, bufferSize: 256 })) {
    signal.throwIfAborted()
    const bytes = (entry as unknown as Dirent<Buffer>).name
    const name = above + bytes.toString()
    const path = join(folder, bytes.toString())
    if (!isUtf8(bytes)) {
      throw new InvalidArgumentError(`The name ${quote(name)} is not UTF-8, so it cannot be a key. Rename the file.`)
    }
    if (avoid.includes(path)) yield { name, skipped: "it is the store's own" }
    else if (entry.isDirectory()) yield* walkFolder(path, avoid, signal, `${name}/`)
    else if (entry.isFile()) yield { name, path, size: lstatSync(path).size }
    else yield { name, skipped: entry.isSymbolicLink() ? 'it is a symbolic link' : 'it is not a regular file' }
    await breathe()
  }
}
