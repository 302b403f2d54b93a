import { abortable } from '#kit'

/** What the `...Many` methods of the IPFS interfaces take. */
export type Source<T> = Iterable<T> | AsyncIterable<T>

const CALLS_AT_ONCE = 16

/**
 * Runs `call` on each item, several at a time, and gives the results in the items' order. A result never waits for a
 * later item, so the source may be slow, or depend on the results.
 */
export async function* pipelined<Item, Result>(
  source: Source<Item>,
  signal: AbortSignal | undefined,
  call: (item: Item) => Promise<Result>,
): AsyncGenerator<Result, void> {
  const items = (async function* () {
    yield* source
  })()
  const running: Promise<Result>[] = []
  let pulling: Promise<void> | undefined
  let ended = false

  const start = (result: Promise<Result>): void => {
    result.catch(() => {})
    running.push(result)
  }
  const pull = async (): Promise<void> => {
    try {
      const step = await items.next()
      if (step.done) ended = true
      else if (!ended) start((async () => call(step.value))())
    } catch (error) {
      ended = true
      start(Promise.reject(error))
    }
    pulling = undefined
  }

  try {
    while (!ended || running.length > 0) {
      signal?.throwIfAborted()
      if (!ended && running.length < CALLS_AT_ONCE) pulling ??= pull()
      const [oldest] = running
      const finished = oldest?.then(yes, yes)
      const waits = [pulling, finished].filter((each) => each !== undefined)
      if (await abortable(Promise.race(waits), signal)) yield await (running.shift() as Promise<Result>)
    }
  } finally {
    ended = true
    await Promise.allSettled(running)
    // A source that is waiting for its next item cannot end before it has one.
    const returned = items.return()
    if (pulling) returned.catch(() => {})
    else await returned
  }
}

function yes(): true {
  return true
}
