const registry = new FinalizationRegistry<() => void>((listener) => listener())

/**
 * Calls `listener` some time after `owner` has become garbage. Returns the function that stops listening.
 * The listener must not be able to reach its owner, be it through a scope that it shares with another closure.
 */
export function onDrop(owner: object, listener: () => void): () => void {
  registry.register(owner, listener, listener)
  return () => void registry.unregister(listener)
}
