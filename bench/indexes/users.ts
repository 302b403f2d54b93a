import { type Operation, json } from 'cairnstore'
import type { IndexDefinition } from 'cairnstore/indexes'

export interface User {
  email: string
  team: number
  joined: number
  about: string
}

export const TEAM_SIZE = 50

export const INDEXES = {
  byEmail: { prefix: '/users', codec: 'json', fields: ['email'], unique: true },
  byTeam: { prefix: '/users', codec: 'json', fields: ['team', 'joined'] },
} satisfies Record<string, IndexDefinition>

/** The write with this serial number in a store of `count` users. Each has other values in both indexes than all before it. */
export function putOf(serial: number, count: number): Operation & { type: 'put' } {
  const id = (serial * 7919) % count
  const user: User = {
    email: `u${(serial * 2654435761) % 2 ** 32}@example.org`,
    // A team's records lie far apart.
    team: id % (count / TEAM_SIZE),
    joined: serial,
    about: 'x'.repeat(60),
  }
  return { type: 'put', key: `/users/${String(id).padStart(8, '0')}`, value: json.encode(user) }
}

export async function fill(batch: (puts: ReturnType<typeof putOf>[]) => unknown, count: number): Promise<void> {
  for (let start = 0; start < count; start += 1000) {
    await batch(Array.from({ length: 1000 }, (_, at) => putOf(start + at, count)))
  }
}
