import { compareUint8Arrays, stringToUint8Array } from 'uint8array-extras'
import type { Datastore, Entry, Operation, ReadOptions } from '#core'
import { same, show } from './assertions.js'

export const bytes = (text: string): Uint8Array => stringToUint8Array(text)

export function put(key: string, value: string | Uint8Array): Operation {
  return { type: 'put', key, value: typeof value === 'string' ? bytes(value) : value }
}

export function remove(key: string): Operation {
  return { type: 'delete', key }
}

export function puts(entries: readonly Entry[]): Operation[] {
  return entries.map(({ key, value }) => put(key, value))
}

/** The contract's order, from its definition, so that the suite does not lean on the code that it tests. */
export function compareUtf8(a: string, b: string): number {
  return compareUint8Arrays(bytes(a), bytes(b))
}

export function sorted(entries: readonly Entry[]): Entry[] {
  return entries.toSorted((a, b) => compareUtf8(a.key, b.key))
}

/** An entry for each key, in the order given, each with a value of its own. */
export function entriesFor(keys: readonly string[], version = 'value'): Entry[] {
  return keys.map((key) => ({ key, value: bytes(`${version} of ${key}`) }))
}

/** Keys in ascending order. */
export function numberedKeys(count: number, prefix = '/n'): string[] {
  return Array.from({ length: count }, (_, index) => `${prefix}/${String(index).padStart(6, '0')}`)
}

export async function flatten(chunks: AsyncIterable<Entry[]>): Promise<Entry[]> {
  const entries: Entry[] = []
  for await (const chunk of chunks) for (const entry of chunk) entries.push(entry)
  return entries
}

/** The store lists these entries, and no others. */
export async function holds(store: Datastore, entries: readonly Entry[], when: string): Promise<void> {
  same(await store.query().toArray(), sorted(entries), `The contents ${when}`)
}

/** Every way to read the key gives this value. */
export async function reads(store: Datastore, key: string, value: Uint8Array | undefined, when: string): Promise<void> {
  const of = `of ${show(key)} ${when}`
  const only = { gte: key, lte: key }
  same(await store.get(key), value, `get ${of}`)
  same(await store.getMany([key]), [value], `getMany ${of}`)
  same(await store.has(key), value !== undefined, `has ${of}`)
  same(await store.query(only).toArray(), value ? [{ key, value }] : [], `query ${of}`)
  same(await store.queryKeys(only).toArray(), value ? [key] : [], `queryKeys ${of}`)
}

type CallsByName = [name: string, call: () => Promise<unknown>][]

/** Each call that reads the key. */
export function keyReads(store: Datastore, key: string, options?: ReadOptions): CallsByName {
  return [
    ['get', () => store.get(key, options)],
    ['getMany', () => store.getMany([key], options)],
    ['has', () => store.has(key, options)],
  ]
}

/** Each call that lists the store. */
export function listings(store: Datastore, options?: ReadOptions): CallsByName {
  return [
    ['scan', () => flatten(store.scan({}, options))],
    ['query', () => store.query({}, options).toArray()],
    ['queryKeys', () => store.queryKeys({}, options).toArray()],
  ]
}

/** Each call that writes the key. */
export function keyWrites(store: Datastore, key: string, options?: Parameters<Datastore['put']>[2]): CallsByName {
  return [
    ['put', () => store.put(key, bytes('written'), options)],
    ['delete', () => store.delete(key, options)],
    ['batch with a put', () => store.batch([put(key, 'written')], options)],
    ['batch with a delete', () => store.batch([remove(key)], options)],
  ]
}
