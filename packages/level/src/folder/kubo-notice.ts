// While our LevelDB runs, its manifest can make Kubo's drop writes (see `exposeLogs`), and a crash leaves it so. Kubo
// refuses to start if its repo's `datastore_spec` has changed, and quotes that file. So a comment there keeps it out,
// and tells the operator what to do.

import { type FileHandle, open, readFile, realpath } from 'node:fs/promises'
import { basename, dirname, isAbsolute, join, relative } from 'node:path'
import { TaskQueue } from '#kit'

const SPEC = 'datastore_spec'

/** A repo can have several LevelDBs, each with a notice in the one file. */
const edits = new TaskQueue()

/** The line that keeps Kubo out of the repo that a LevelDB folder belongs to. */
export class KuboNotice {
  readonly #file: string
  readonly #line: Buffer

  private constructor(repo: string, folder: string) {
    const inside = relative(repo, folder)
    const name = JSON.stringify(inside.startsWith('..') || isAbsolute(inside) ? folder : inside)
    this.#file = join(repo, SPEC)
    this.#line = Buffer.from(
      `\n// cairnstore has not closed ${name}. Run \`cairnstore check\` on this repo, and then start Kubo. ` +
        'If you delete this line instead, Kubo may drop the latest writes.',
    )
  }

  /**
   * `undefined` if the folder belongs to no repo.
   * @param repo - By default the folder above, if its spec names this one.
   */
  static async for(folder: string, repo: string | undefined): Promise<KuboNotice | undefined> {
    if (repo !== undefined) return new KuboNotice(repo, folder)
    // A repo's folder may be a link to another disk, and the path may be a link to a repo's folder.
    for (const path of [folder, await realpath(folder)]) {
      const spec = await readFile(join(dirname(path), SPEC), 'utf8').catch(() => '')
      if (spec.includes(`"path":${JSON.stringify(basename(path))}`)) return new KuboNotice(dirname(path), path)
    }
    return undefined
  }

  /** Puts it on stable storage. */
  post(): Promise<void> {
    return this.#edit(async (file, text) => {
      if (!text.includes(this.#line)) await file.write(this.#line, 0, this.#line.length, text.length)
    })
  }

  remove(): Promise<void> {
    return this.#edit(async (file, text) => {
      const [at, { length }] = [text.indexOf(this.#line), this.#line]
      if (at === -1) return
      // Another's notice stays where it is. Kubo passes over white space at the end.
      if (text.toString('utf8', at + length).trim()) await file.write(Buffer.alloc(length, ' '), 0, length, at)
      else await file.truncate(at)
    })
  }

  /** In place, which keeps the file's owner, and works on a full disk. */
  #edit(change: (file: FileHandle, text: Buffer) => Promise<void>): Promise<void> {
    return edits.run(async () => {
      const file = await open(this.#file, 'r+')
      try {
        await change(file, await file.readFile())
        await file.sync()
      } finally {
        await file.close()
      }
    })
  }
}
