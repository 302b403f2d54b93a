import { connect } from 'node:net'
import { join } from 'node:path'
import { deserialize, serialize } from 'node:v8'
import { LevelDatastore } from 'cairnstore/level'
import { SharedDatastore } from 'cairnstore/shared'
import { onTestFinished } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'

export const level = (folder) => new LevelDatastore(join(folder, 'data'))

/** An open store, which is closed when the test ends. */
export async function joinAt(folder, stack = level, options = {}) {
  const store = new SharedDatastore(folder, () => stack(folder), options)
  onTestFinished(() => store.close())
  await store.open()
  return store
}

export async function pair(stack = level) {
  const folder = tempFolder()
  return { folder, holder: await joinAt(folder, stack), guest: await joinAt(folder, stack) }
}

export const socketIn = (folder) => join(folder, '.cairnstore-shared', 'socket')

export function frame(messages, { version = 2, length = undefined } = {}) {
  const body = Buffer.isBuffer(messages) ? messages : serialize(messages)
  const head = Buffer.from([...Buffer.from('cst'), version, 0, 0, 0, 0])
  head.writeUInt32BE(length ?? body.length, 4)
  return Buffer.concat([head, body])
}

/** Sends bytes to the holder, and gives its messages up to the first that `isLast`, or to the connection's end. */
export async function exchange(folder, sent, isLast = (_message) => false) {
  const socket = connect(socketIn(folder))
  socket.write(sent)
  const messages = []
  let rest = Buffer.alloc(0)
  for await (const chunk of socket) {
    rest = Buffer.concat([rest, chunk])
    while (rest.length >= 8 && rest.length >= 8 + rest.readUInt32BE(4)) {
      const end = 8 + rest.readUInt32BE(4)
      messages.push(...deserialize(rest.subarray(8, end)))
      rest = rest.subarray(end)
    }
    if (messages.some(isLast)) break
  }
  return messages
}
