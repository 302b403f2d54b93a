import { randomUUID } from 'node:crypto'
import { type FileHandle, open, unlink } from 'node:fs/promises'
import { join } from 'node:path'

/** Where one list lies in a scratch file. */
export interface Page {
  position: number
  length: number
}

/** Lists of names that would not fit in memory. The file has no name, so it is gone once closed, also by a crash. */
export class ScratchFile {
  readonly #handle: FileHandle
  #size = 0

  private constructor(handle: FileHandle) {
    this.#handle = handle
  }

  static async create(folder: string): Promise<ScratchFile> {
    const path = join(folder, `.cairnstore-scratch-${randomUUID()}`)
    const handle = await open(path, 'wx+', 0o600)
    try {
      await unlink(path)
    } catch (error) {
      await handle.close()
      throw error
    }
    return new ScratchFile(handle)
  }

  async append(names: readonly string[]): Promise<Page> {
    const bytes = Buffer.from(JSON.stringify(names))
    const page = { position: this.#size, length: bytes.length }
    this.#size += bytes.length
    for (let at = 0; at < bytes.length;) {
      at += (await this.#handle.write(bytes, at, bytes.length - at, page.position + at)).bytesWritten
    }
    return page
  }

  async read({ position, length }: Page): Promise<string[]> {
    const { buffer } = await this.#handle.read(Buffer.alloc(length), 0, length, position)
    return JSON.parse(buffer.toString()) as string[]
  }

  close(): Promise<void> {
    return this.#handle.close()
  }
}
