import { Readable, Writable } from 'node:stream'
import { crc32c } from '@node-rs/crc32'
import { expect, onTestFinished, vi } from 'vitest'
import { backup, restore } from 'cairnstore/backup'
import { MemoryDatastore } from 'cairnstore/level'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes } from '../../../test/support/values.js'

export const code = (code, message = '') => ({ code, message: expect.stringContaining(message) })
export const streamOf = (data) => Readable.from([data])

export function closedAfterTest(store) {
  onTestFinished(() => store.close())
  return store
}

export async function filled(values, store = new MemoryDatastore(), options?) {
  const puts = Object.entries(values).map(([key, value]) => ({ type: 'put', key, value: bytes(value) }))
  await store.batch(puts, options)
  return store
}

/** The bytes of a backup. */
export async function backupOf(store, options?) {
  const chunks = []
  await backup(store, new Writable({ write: (chunk, _, done) => (chunks.push(chunk), done()) }), options)
  return Buffer.concat(chunks)
}

/** The bytes of a backup that is built on these. */
export const linkOn = (chain, store, options?) => backupOf(store, { ...options, base: chain.map(streamOf) })

export async function restored(chain, store = new MemoryDatastore()) {
  await restore(chain.map(streamOf), store)
  return store
}

/** An empty folder that the system's temporary files go to from now on. */
export function ownTempFolder() {
  const folder = tempFolder()
  vi.stubEnv('TMPDIR', folder)
  onTestFinished(() => void vi.unstubAllEnvs())
  return folder
}

const uint32 = (value) => Buffer.from(value.toString(16).padStart(8, '0'), 'hex')

/** A backup with right checksums around any frames, built as the manual describes it. */
export function craft(frames, { version = 1, compression = 0 } = {}) {
  const parts = [Buffer.from([...bytes('cairnstore backup\n'), version, compression])]
  const covered = [...parts]
  for (const frame of frames) {
    covered.push(uint32(frame.length), frame)
    parts.push(uint32(frame.length), frame, uint32(crc32c(Buffer.concat(covered))))
  }
  return Buffer.concat(parts)
}

export function item(kind, key = '', value = '', valueBytes = Buffer.byteLength(value)) {
  const name = Buffer.from(key)
  return Buffer.concat([Buffer.of(kind), uint32(name.length).subarray(2), uint32(valueBytes), name, Buffer.from(value)])
}

export const END = item(4)
