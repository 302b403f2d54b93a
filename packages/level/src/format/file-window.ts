import { type FileHandle, open } from 'node:fs/promises'
import { FormatError } from './bytes.js'

/** Enough to read most tables and logs in one call. */
export const WINDOW_BYTES = 4 << 20

/** Scrubbing thousands of files would otherwise leave a window for each to the garbage collector. */
let spare: WeakRef<Buffer> | undefined

/** Reads a file of any size through one buffer. It ignores what is appended once it is open. */
export class FileWindow {
  readonly size: number
  readonly #handle: FileHandle
  readonly #buffer: Buffer
  #start = 0
  #end = 0

  private constructor(handle: FileHandle, size: number, buffer: Buffer) {
    this.#handle = handle
    this.size = size
    this.#buffer = buffer
  }

  /** @param aheadBytes - How much a read takes in at least, where that is to be less than a window. */
  static async with<T>(
    path: string,
    use: (file: FileWindow) => Promise<T>,
    aheadBytes: number = WINDOW_BYTES,
  ): Promise<T> {
    const handle = await open(path, 'r')
    const buffer = spare?.deref() ?? Buffer.allocUnsafeSlow(WINDOW_BYTES)
    spare = undefined
    try {
      return await use(new FileWindow(handle, (await handle.stat()).size, buffer.subarray(0, aheadBytes)))
    } finally {
      spare = new WeakRef(buffer)
      await handle.close()
    }
  }

  /** The bytes, if they are in the window. They are good until the next `read`. */
  peek(offset: number, length: number): Buffer | undefined {
    if (offset < this.#start || offset + length > this.#end) return undefined
    return this.#buffer.subarray(offset - this.#start, offset - this.#start + length)
  }

  /** The bytes, good until the next `read`. */
  async read(offset: number, length: number): Promise<Buffer> {
    if (offset < 0 || offset + length > this.size) throw new FormatError('It points outside the file.')
    const held = this.peek(offset, length)
    if (held) return held
    const window = this.#buffer.length
    if (length > window) return this.#fill(Buffer.allocUnsafe(length), offset)
    const start = Math.max(0, Math.min(offset, this.size - window))
    this.#start = this.#end = start
    this.#end += (await this.#fill(this.#buffer.subarray(0, Math.min(window, this.size)), start)).length
    return this.#buffer.subarray(offset - start, offset - start + length)
  }

  /** A span of the file, a window at a time. */
  async *pieces(offset: number, end: number): AsyncGenerator<Buffer> {
    for (let at = offset; at < end; at += WINDOW_BYTES) yield await this.read(at, Math.min(WINDOW_BYTES, end - at))
  }

  async #fill(target: Buffer, offset: number): Promise<Buffer> {
    for (let filled = 0; filled < target.length;) {
      const { bytesRead } = await this.#handle.read(
        target,
        filled,
        Math.min(target.length - filled, 1 << 30),
        offset + filled,
      )
      if (bytesRead === 0) throw new FormatError('The file shrank while it was read.')
      filled += bytesRead
    }
    return target
  }
}
