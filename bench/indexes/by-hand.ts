import { type Datastore, type Expectation, type Operation, json, key, text } from 'cairnstore'
import type { User } from './users.js'

const EMPTY = new Uint8Array()

/**
 * Puts users with the upkeep of `INDEXES` as an app would write it: the quickest reads, and one batch.
 *
 * @param isShared - Other processes may write too, so the batch expects what was read.
 */
export async function putByHand(
  store: Datastore,
  puts: readonly (Operation & { type: 'put' })[],
  isShared: boolean,
): Promise<void> {
  const users = puts.map((put) => {
    const user = json.decode<User>(put.value)
    return { put, user, emailKey: key('byEmail', user.email) }
  })
  const keys = users.flatMap(({ put, emailKey }) => [put.key, emailKey])
  const values = await (puts.length === 1 ? Promise.all(keys.map((each) => store.get(each))) : store.getMany(keys))
  const operations: Operation[] = []
  users.forEach(({ put, user, emailKey }, at) => {
    const [before, owner] = [values[2 * at], values[2 * at + 1]]
    if (owner && text.decode(owner) !== put.key) throw new Error(`${user.email} is taken.`)
    if (before) {
      const old = json.decode<User>(before)
      operations.push(
        { type: 'delete', key: key('byEmail', old.email) },
        { type: 'delete', key: key('byTeam', old.team, old.joined) + put.key },
      )
    }
    operations.push(
      put,
      { type: 'put', key: emailKey, value: text.encode(put.key) },
      { type: 'put', key: key('byTeam', user.team, user.joined) + put.key, value: EMPTY },
    )
  })
  const expect = isShared ? keys.map((each, at): Expectation => ({ key: each, value: values[at] })) : undefined
  await store.batch(operations, { expect })
}
