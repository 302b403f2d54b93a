import { writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { initStore } from 'cairnstore/config'

/** A key pair that protects nothing. */
export const RECIPIENT = 'age1lacgt0ql4tqmtevkura6s67j9yw8rh4utvk6lvm95nmqdcra8sxsstcj39'
export const IDENTITY = 'AGE-SECRET-KEY-1ADZMLNK0DWVPEMRF5VY0MMCK7DX3CF8N6L8JLCMKGU8TRD0EF8SSVEJQHA'

const STACK = { type: 'journal', child: { type: 'checksum', child: { type: 'level', path: 'data' } } }

/** Makes the folder a shared store with a journal, whose backups are encrypted. */
export async function createShop(folder: string, backups: object = { type: 'flatfs', path: 'backups' }): Promise<void> {
  const spec = { version: 1, shared: true, store: STACK, backups: { store: backups, recipients: [RECIPIENT] } }
  await writeFile(join(folder, 'cairnstore.json'), JSON.stringify(spec))
  await initStore(folder)
}

/** About 200 bytes of JSON. */
export function recordOf(number: number): Uint8Array {
  const id = crypto.randomUUID()
  const order = { id, number, customer: `customer-${number % 997}@example.com`, status: 'paid', total: number % 9973 }
  return Buffer.from(JSON.stringify({ ...order, note: 'Leave it with the neighbour if nobody opens.', at: new Date() }))
}
