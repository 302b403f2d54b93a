const registry = new FinalizationRegistry<() => void>((listener) => listener())

/**
 * Calls `listener` some time after `owner` has become garbage. Returns the function that stops listening.
 * The listener must hold no reference to the owner, not even through a scope that it shares with another closure.
 */
export function onDrop(owner: object, listener: () => void): () => void
/**
 * In this form, the owner is the returned function. A generator can keep that function for its `finally`, out of sight
 * of any closure. The listener then runs if the generator's consumer drops it halfway.
 */
export function onDrop(listener: () => void): () => void
export function onDrop(owner: object, listener = owner as () => void): () => void {
  const stop = (): void => void registry.unregister(listener)
  registry.register(owner === listener ? stop : owner, listener, listener)
  return stop
}
