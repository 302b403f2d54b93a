import { once } from 'node:events'
import type { Datastore } from 'cairnstore'
import { RaveLevel } from 'rave-level'
import { levelIn, plainStack, sharedStack } from './stack.js'

/** One process's way to a store, with default options. */
export interface Contender {
  get(key: string): Promise<Uint8Array | undefined>
  put(key: string, value: Buffer): Promise<void>
  close(): Promise<void>
}

async function cairnstore(store: Datastore): Promise<Contender> {
  await store.open()
  return {
    get: (key) => store.get(key),
    put: (key, value) => store.put(key, value),
    close: () => store.close(),
  }
}

async function raveLevel(folder: string, role: 'leader' | 'follower'): Promise<Contender> {
  const db = new RaveLevel<string, Buffer>(levelIn(folder), { valueEncoding: 'buffer' })
  if (role === 'leader') await once(db, 'leader')
  else db.on('leader', () => db.emit('error', new Error('The follower has become the leader.')))
  return {
    get: (key) => db.get(key),
    put: (key, value) => db.put(key, value),
    close: () => db.close(),
  }
}

export const CONTENDERS = {
  unshared: (folder) => cairnstore(plainStack(folder)),
  holder: (folder) => cairnstore(sharedStack(folder, 'holder')),
  guest: (folder) => cairnstore(sharedStack(folder, 'guest')),
  leader: (folder) => raveLevel(folder, 'leader'),
  follower: (folder) => raveLevel(folder, 'follower'),
} satisfies Record<string, (folder: string) => Promise<Contender>>

export type ContenderName = keyof typeof CONTENDERS
