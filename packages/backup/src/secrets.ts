import { type Datastore, InvalidArgumentError } from '#core'
import { declarationsOf, routesOf, sourceOfSnapshot } from '#kit'

/** Refuses a stack that encrypts. A store that stands for another process's stack knows that only once it is open. */
export function checkNoSecrets(stack: Datastore): void {
  for (const { store, path } of routesOf(stack)) {
    const source = sourceOfSnapshot(store)
    if (source) checkNoSecrets(source.stack)
    const { encrypts, standIn } = declarationsOf(store)
    if (!encrypts && !standIn?.encrypts()) continue
    throw new InvalidArgumentError(
      `The stack encrypts its values (in ${path}), and this backup would hold them in clear. Nothing was written. ` +
        'Give recipients (--recipient) to encrypt it, or pass plaintext: true (--plaintext).',
    )
  }
}
