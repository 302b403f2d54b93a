import { chmod, lstat, mkdir, mkdtemp, rm, rmdir, stat, symlink } from 'node:fs/promises'
import { type Server, type Socket, connect } from 'node:net'
import { tmpdir } from 'node:os'
import { join, resolve } from 'node:path'
import { once } from 'node:events'
import { InvalidArgumentError, LimitError, LockedError } from '#core'
import { type FolderLock, hasCode, lockFolder, unlessGone } from '#disk'

/** `openStore` looks for it too. */
const FOLDER_NAME = '.cairnstore-shared'
/** The longest path of a socket on macOS. Linux takes four bytes more. */
const MAX_SOCKET_PATH = 103

/**
 * The folder, within a store's, that has the holder's lock and its socket. Only its owner and root can enter it, which
 * is what keeps other users out. It is there only while a process holds the stack, or after one has died.
 */
export class MeetingPlace {
  /** The store's folder, as it was given. */
  readonly directory: string
  readonly #folder: string

  constructor(directory: string) {
    this.directory = directory
    this.#folder = resolve(directory, FOLDER_NAME)
  }

  /** Whether it is there. Throws if it is not one that this process can trust, or may enter. */
  async exists(): Promise<boolean> {
    const found = await unlessGone(lstat(this.#folder))
    if (!found) return false
    // Root trusts the owner of the store's directory, but no other user who has put a socket there.
    const user = process.geteuid?.()
    const isOurs = found.uid === user || (user === 0 && found.uid === (await stat(join(this.#folder, '..'))).uid)
    if (!isOurs) throw this.#foreign(found.uid)
    if (found.isDirectory() && (found.mode & 0o077) === 0) return true
    if (!found.isDirectory()) throw new InvalidArgumentError(`${this.#folder} is not a folder. Remove it.`)
    // A recursive chmod of the store must neither let others in nor lock the app out.
    await unlessGone(chmod(this.#folder, 0o700))
    return true
  }

  /** The holder's lock, which ends with its process; `undefined` if another has it. */
  async lock(createIfMissing: boolean): Promise<FolderLock | undefined> {
    if (createIfMissing) await mkdir(join(this.#folder, '..'), { recursive: true })
    await mkdir(this.#folder, { mode: 0o700 }).catch((cause: unknown) => {
      if (hasCode(cause, 'ENOENT')) throw new InvalidArgumentError(`${this.directory} does not exist.`, { cause })
      if (!hasCode(cause, 'EEXIST')) throw cause
    })
    // A holder that is leaving may remove it at any moment.
    return (await this.exists()) ? unlessGone(lockFolder(this.#folder, 'lock')) : undefined
  }

  /** For whoever has the lock. */
  async listen(server: Server): Promise<void> {
    const socket = join(this.#folder, 'socket')
    await rm(socket, { force: true })
    // Without `exclusive`, a cluster's primary would listen in a worker's place, and outlive it.
    await this.#withSocketPath((path) => once(server.listen({ path, exclusive: true }), 'listening'))
    await chmod(socket, 0o600)
  }

  /** What is on disk now. The inode numbers tell a folder from another that has taken its path. */
  async look(): Promise<{ directory: bigint | undefined; folder: bigint | undefined; hasSocket: boolean }> {
    const paths = [join(this.#folder, '..'), this.#folder, join(this.#folder, 'socket')]
    const [directory, folder, socket] = await Promise.all(paths.map((path) => unlessGone(stat(path, { bigint: true }))))
    return { directory: directory?.ino, folder: folder?.ino, hasSocket: socket?.isSocket() === true }
  }

  /** `undefined` if nobody listens. */
  async connect(): Promise<Socket | undefined> {
    if (!(await this.exists())) return undefined
    const [folder, found] = await Promise.all(['', 'socket'].map((name) => unlessGone(lstat(join(this.#folder, name)))))
    if (folder && found && found.uid !== folder.uid && found.uid !== process.geteuid?.()) throw this.#foreign(found.uid)
    return this.#withSocketPath(async (path) => {
      const socket = connect(path)
      try {
        await once(socket, 'connect')
        return socket.on('error', () => {})
      } catch (error) {
        if (hasCode(error, 'ENOENT', 'ECONNREFUSED', 'ECONNRESET', 'ENOTSOCK', 'EAGAIN')) return undefined
        throw error
      }
    })
  }

  /** Gives up the lock, and leaves nothing behind unless the next holder has moved in. */
  async leave(lock: FolderLock): Promise<void> {
    await rm(join(this.#folder, 'socket'), { force: true }).catch(() => {})
    await lock.release(true)
    await rmdir(this.#folder).catch(() => {})
  }

  #foreign(uid: number): LockedError {
    return new LockedError(
      `${this.directory} is shared by another OS user (${uid}), and only that user and root can join it. ` +
        `Run as that user. If nothing of theirs is running, remove ${FOLDER_NAME} in it.`,
    )
  }

  /** A path that is too long is reached through a link, for a moment. */
  async #withSocketPath<T>(use: (path: string) => Promise<T>): Promise<T> {
    const direct = join(this.#folder, 'socket')
    if (Buffer.byteLength(direct) <= MAX_SOCKET_PATH) return use(direct)
    const near = await mkdtemp(join(tmpdir(), 'cairnstore-'))
    try {
      const path = join(near, 'to', 'socket')
      if (Buffer.byteLength(path) > MAX_SOCKET_PATH) {
        throw new LimitError(
          `The paths of ${this.directory} and of the temporary folder are both too long for a socket.`,
        )
      }
      await symlink(this.#folder, join(near, 'to'))
      return await use(path)
    } finally {
      await rm(near, { recursive: true, force: true })
    }
  }
}
