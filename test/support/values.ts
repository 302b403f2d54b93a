export const bytes = (value) => new TextEncoder().encode(value)
export const text = (value) => value && new TextDecoder().decode(value)

/** All that the store holds, as text. */
export async function contents(store, query?) {
  return Object.fromEntries((await store.query(query).toArray()).map(({ key, value }) => [key, text(value)]))
}

/** Lets everything run that is not waiting for something. */
export async function settle() {
  for (let turn = 0; turn < 5; turn++) await new Promise((resolve) => setImmediate(resolve))
}

/** A promise that the test resolves. */
export function latch() {
  let open
  const opened = new Promise((resolve) => (open = resolve))
  return { opened, open }
}
