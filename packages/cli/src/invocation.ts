import { statSync } from 'node:fs'
import { isAbsolute, resolve } from 'node:path'
import { pathToFileURL } from 'node:url'
import { resolve as resolvePackage } from 'import-meta-resolve'
import { type OpenStack, type StackOptions, type StoreType, openStack } from '#config/internal'
import { IOError, InvalidArgumentError, InvalidKeyError, LockedError } from '#core'
import { hasCode } from '#disk'
import { abortable, messageOf } from '#kit'
import { FAILURE, IN_USE, USAGE } from './exit-status.js'
import { harmless, toJson } from './terminal/harmless.js'
import { ProgressDisplay } from './terminal/progress.js'

/** The options that `Invocation` sees to. */
export interface CommonOptions {
  json?: boolean
  dryRun?: boolean
  readOnly?: boolean
  raw?: boolean
  types?: string
}

/** Whoever read standard output has had enough, as `head` does. */
class ReaderGone extends Error {}

const STOP_SIGNALS = ['SIGINT', 'SIGTERM'] as const

/** One run of a verb: its stores, its output, its stop on Ctrl-C, and its exit status. */
export class Invocation {
  readonly json: boolean
  readonly dryRun: boolean
  readonly readOnly: boolean
  readonly progress = new ProgressDisplay(process.stderr)
  /** Set by a verb that runs until it is stopped, for which Ctrl-C is success. */
  endless = false
  /** Why a store that was to be opened for writing was opened read-only. */
  unwritable: Error | undefined

  readonly #stop = new AbortController()
  readonly signal: AbortSignal = this.#stop.signal
  readonly #raw: boolean
  readonly #typesModule: string | undefined
  #stoppedBy: NodeJS.Signals | undefined

  constructor({ json = false, dryRun = false, readOnly = false, raw = false, types }: CommonOptions) {
    this.#raw = raw
    this.json = json
    this.dryRun = dryRun
    this.readOnly = readOnly
    this.#typesModule = types
  }

  /** Runs the verb, and turns how it ended into a message and an exit status. */
  async perform(verb: (run: this) => Promise<number | void>): Promise<void> {
    // A failed write is reported to its own callback.
    process.stdout.on('error', () => {})
    process.stderr.on('error', () => {})
    const stopListening = this.#stopOnSignals()
    try {
      process.exitCode = (await verb(this)) ?? 0
    } catch (error) {
      if (!this.#stoppedBy) process.exitCode = this.#report(error)
      else if (!this.endless) this.#dieBy(this.#stoppedBy)
    } finally {
      this.progress.end()
      stopListening()
    }
  }

  /** What opening a store needs from the command line. */
  async stackOptions(): Promise<StackOptions> {
    return { signal: this.signal, dryRun: this.dryRun, types: await this.#loadTypes(), isCommand: true }
  }

  /** Opens a store for as long as `use` runs. */
  async withStore<T>(directory: string, use: (stack: OpenStack) => Promise<T>, options: StackOptions = {}): Promise<T> {
    const stack = await this.#open(directory, options)
    let result: T
    try {
      result = await use(stack)
    } catch (error) {
      await stack.opened.close().catch(() => {})
      throw error
    }
    await stack.opened.close()
    return result
  }

  /** The same, for a verb that changes nothing in the store. */
  reading<T>(directory: string, use: (stack: OpenStack) => Promise<T>): Promise<T> {
    return this.withStore(directory, use, { onlyReads: true })
  }

  /** Writes a part of the data that was asked for, once the reader has room. The verb ends if there is no reader. */
  write(chunk: string | Uint8Array): Promise<void> {
    return abortable(
      new Promise((done, fail) => {
        process.stdout.write(chunk, (error) => {
          if (error) fail(hasCode(error, 'EPIPE', 'ERR_STREAM_DESTROYED') ? new ReaderGone() : error)
          else done()
        })
      }),
      this.signal,
    )
  }

  /** Prints how the verb went: `value` with `--json`, else `lines`. The exit status does not depend on a reader. */
  async result(value: unknown, lines: string | readonly string[]): Promise<void> {
    this.progress.end()
    const text = this.json
      ? `${toJson(value)}\n`
      : harmless(
          [lines]
            .flat()
            .map((line) => `${line}\n`)
            .join(''),
        )
    await this.write(text).catch((error: unknown) => {
      if (!(error instanceof ReaderGone)) throw error
    })
  }

  /** Says something on standard error. */
  warn(message: string): void {
    this.progress.end()
    process.stderr.write(`${harmless(message)}\n`)
  }

  /**
   * An ordinary open comes first, since it finishes what a crash left, and lets an app join a store that is shared. If that
   * fails, as on a read-only disk or beside a reader, a verb that `onlyReads` opens it read-only.
   */
  async #open(directory: string, given: StackOptions): Promise<OpenStack> {
    const options = { ...(await this.stackOptions()), readOnly: this.readOnly || this.#raw, raw: this.#raw, ...given }
    try {
      return await openStack(directory, options)
    } catch (error) {
      const mayRead = error instanceof LockedError || (error instanceof IOError && !error.transient)
      if (!given.onlyReads || options.readOnly || !mayRead) throw error
      this.unwritable = error
      return openStack(directory, { ...options, readOnly: true })
    }
  }

  #report(error: unknown): number {
    if (error instanceof ReaderGone) return 0
    this.warn(`cairnstore: ${messageOf(error)}`)
    if (error instanceof LockedError) return IN_USE
    return error instanceof InvalidArgumentError || error instanceof InvalidKeyError ? USAGE : FAILURE
  }

  /** The first signal asks the verb to stop. Nothing listens for a second, so that one ends the process at once. */
  #stopOnSignals(): () => void {
    const stopListening = (): void => {
      for (const name of STOP_SIGNALS) process.off(name, stop)
    }
    const stop = (name: NodeJS.Signals): void => {
      stopListening()
      this.#stoppedBy = name
      if (!this.endless) this.warn('cairnstore: stopping. Press Ctrl-C again to stop at once.')
      this.#stop.abort()
    }
    for (const name of STOP_SIGNALS) process.on(name, stop)
    return stopListening
  }

  /** A shell leaves a loop or script on Ctrl-C only if the command died of it. */
  #dieBy(signal: NodeJS.Signals): void {
    this.progress.end()
    process.exitCode = FAILURE
    process.kill(process.pid, signal)
  }

  async #loadTypes(): Promise<Record<string, StoreType> | undefined> {
    const path = this.#typesModule
    if (path === undefined) return undefined
    const loaded = (await importFromHere(path).catch((cause: unknown) => {
      throw new InvalidArgumentError(`--types ${path} cannot be loaded: ${messageOf(cause)}`, { cause })
    })) as { default?: Record<string, StoreType> }
    if (loaded.default) return loaded.default
    throw new InvalidArgumentError(`--types ${path} has no default export. It must export an object of spec types.`)
  }
}

/** Imports a file, or else a package, as a module in the working directory would. */
async function importFromHere(name: string): Promise<unknown> {
  const isFile = /^\.\.?[\\/]/.test(name) || isAbsolute(name) || statSync(name, { throwIfNoEntry: false })?.isFile()
  return import(
    isFile ? pathToFileURL(resolve(name)).href : resolvePackage(name, pathToFileURL(resolve('cairnstore.json')).href)
  )
}
