import type { FileHandle } from 'node:fs/promises'

/**
 * Writes a small file's bytes over themselves, so that its next sync covers them all. After a failed sync, Linux marks
 * the pages as written and goes on serving them from memory. LevelDB does not report a failed sync of its manifest.
 */
export async function writeAgain(file: FileHandle): Promise<void> {
  const bytes = await file.readFile()
  await file.write(bytes, 0, bytes.length, 0)
}
