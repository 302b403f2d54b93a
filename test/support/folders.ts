import { mkdtempSync, readFileSync, readdirSync, rmSync } from 'node:fs'
import { createHash } from 'node:crypto'
import { tmpdir } from 'node:os'
import { join, relative } from 'node:path'
import { onTestFinished } from 'vitest'

/** A new empty folder, removed when the running test ends. */
export function tempFolder() {
  const folder = mkdtempSync(join(tmpdir(), 'cairnstore-'))
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }))
  return folder
}

/** Every file beneath the folder with the hash of its bytes, to show that nothing was touched. */
export function fingerprint(folder) {
  const entries = readdirSync(folder, { recursive: true, withFileTypes: true })
  return Object.fromEntries(
    entries.map((entry) => {
      const path = join(entry.parentPath, entry.name)
      return [
        relative(folder, path),
        entry.isFile() ? createHash('sha256').update(readFileSync(path)).digest('hex') : 'folder',
      ]
    }),
  )
}
