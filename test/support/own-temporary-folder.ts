// Gives the run a temporary folder of its own, and removes it at the end. The tests kill many processes and start other
// makers' programs, and neither kind removes its temporary files.

import { chmodSync, mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'

export default function setup() {
  const folder = mkdtempSync(join(tmpdir(), 'tests-'))
  // PostgreSQL runs as another user, and so do some tests of permissions.
  chmodSync(folder, 0o1777)
  process.env.TMPDIR = folder
  return () => rmSync(folder, { recursive: true, force: true, maxRetries: 3 })
}
