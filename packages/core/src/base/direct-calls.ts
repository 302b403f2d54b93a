import type { CallOptions } from '../contract/datastore.js'
import { replaceBatch } from '../runtime/rebuilt-operations.js'
import type { Member } from '../runtime/stack/member.js'
import { AbstractDatastore } from './abstract-datastore.js'

type Method = (...args: unknown[]) => Promise<unknown>

/** Where each call has its options. */
const OPTIONS_AT = { get: 1, getMany: 1, has: 1, put: 2, delete: 1, batch: 1, sync: 0 }

/**
 * `super` leads only to the first child, so a wrapper of several calls them itself, past its own gate. This makes such
 * a call open the wrapper, and not just a child that nothing would then close, and refuses it after `close`.
 */
export function watchDirectCalls(member: Member): void {
  const { store } = member
  const prototype = Object.getPrototypeOf(store) as object
  for (const [name, optionsAt] of Object.entries(OPTIONS_AT)) {
    if (Reflect.get(prototype, name) === Reflect.get(AbstractDatastore.prototype, name)) continue
    const own = Object.getOwnPropertyDescriptor(store, name)?.value as Method | undefined
    const value: Method = (...args) => {
      const call = (): Promise<unknown> => (own ?? (Reflect.get(prototype, name) as Method)).apply(store, args)
      return member.gate.clear ? call() : callAtGate(member, args[optionsAt] as CallOptions | undefined, call)
    }
    if (name === 'batch') replaceBatch(store, value)
    else Object.defineProperty(store, name, { value, writable: true, configurable: true })
  }
}

async function callAtGate(member: Member, options: CallOptions | undefined, call: Method): Promise<unknown> {
  const { gate, children, lifecycle } = member
  if (lifecycle?.wanted === 'closed') gate.onKnock?.(options)
  for (const child of children) child.parentsOpening++
  try {
    return call()
  } finally {
    for (const child of children) child.parentsOpening--
    // A bad call has opened no child, and opens nothing.
    if (lifecycle?.wanted === 'new' && children.some((child) => child.lifecycle?.wanted !== 'new'))
      gate.onKnock?.(options)
  }
}
