import assert from 'node:assert/strict'
import { text } from '../support/values.js'

/** Reads a stream into a map, and checks what every stream promises. It only ever resumes from a checkpoint. */
class Client {
  rows = new Map()
  token = undefined
  rewinds = 0
  #saved = new Map()
  #finalized = -1

  constructor(prefix = '') {
    this.prefix = prefix
  }

  /** Goes back to its last checkpoint, as a client does that stores each with its data. */
  connect() {
    this.rows = new Map(this.#saved)
    this.count = 0
    this.promised = undefined
    this.previous = undefined
    return { from: this.token ?? 'start', prefix: this.prefix || '/' }
  }

  take(message) {
    assert.equal(message.count, this.count++)
    if (this.previous === 'rewind') assert.notEqual(message.kind, 'data', 'a checkpoint follows a rewind')
    this.previous = message.kind
    if (message.kind === 'checkpoint') {
      if (this.promised) assert.deepEqual(message.cursor, this.promised)
      this.promised = undefined
      this.#finalized = Math.max(this.#finalized, message.finalized ?? -1)
      this.token = message.cursor.token
      this.#saved = new Map(this.rows)
      this.checkpoint?.(message.cursor)
      return
    }
    for (const { key } of message.changes) assert.ok(key.startsWith(`${this.prefix}/`), key)
    if (message.kind === 'data') {
      this.promised = message.nextCheckpoint ?? this.promised
      this.apply(message.changes)
      return
    }
    for (const { key } of message.changes) {
      const { watermark = Infinity } = this.rows.get(key) ?? {}
      assert.ok(!this.appendOnly || watermark > this.#finalized, 'a rewind undid what was said to be final')
    }
    this.rewinds++
    this.rewind(message)
  }

  apply(changes) {
    for (const { key, value, watermark } of changes) {
      if (value) this.rows.set(key, { value: text(value), watermark })
      else this.rows.delete(key)
    }
  }

  contents() {
    return Object.fromEntries([...this.rows].map(([key, { value }]) => [key, value]))
  }
}

/** Applies a rewind's changes. */
export class ApplyingClient extends Client {
  rewind({ changes }) {
    this.apply(changes)
  }
}

/** Drops the rows above a rewind's watermark, and never looks at its changes. */
export class DroppingClient extends Client {
  appendOnly = true

  rewind({ backTo }) {
    for (const [key, { watermark }] of this.rows) if (watermark > backTo.watermark) this.rows.delete(key)
  }
}

/** Undoes its transactions since a checkpoint. It uses the changes only for a rewind to before it joined. */
export class UndoingClient extends Client {
  undone = 0
  #checkpoints = []

  checkpoint(cursor) {
    this.#checkpoints.push({ cursor, rows: new Map(this.rows) })
  }

  rewind({ backTo, changes }) {
    const index = this.#checkpoints.findIndex(({ cursor }) => cursor.token === backTo.token)
    if (index === -1) {
      const joined = this.#checkpoints[0].cursor
      assert.ok(backTo.watermark < joined.watermark, 'backTo is neither a checkpoint nor before the joining')
      this.apply(changes)
      this.#pendingLength = 0
    } else {
      assert.deepEqual(backTo, this.#checkpoints[index].cursor)
      this.rows = new Map(this.#checkpoints[index].rows)
      this.#pendingLength = index + 1
      this.undone++
    }
  }

  #pendingLength = undefined

  connect() {
    this.#pendingLength = undefined
    return super.connect()
  }

  take(message) {
    if (message.kind === 'checkpoint') {
      this.#checkpoints.length = this.#pendingLength ?? this.#checkpoints.length
      this.#pendingLength = undefined
    }
    super.take(message)
  }
}
