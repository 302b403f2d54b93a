import { randomBytes } from 'node:crypto'
import type { Invocation } from '../invocation.js'

/** `cairnstore keygen` */
export async function keygen(run: Invocation, { age }: { age?: boolean }): Promise<void> {
  if (age) return ageKeys(run)
  const secret = randomBytes(32).toString('base64')
  await run.result({ secret }, secret)
}

/** What it prints is an identity file. The public key is shown apart too, for whoever saves the rest unread. */
async function ageKeys(run: Invocation): Promise<void> {
  const { generateX25519Identity, identityToRecipient } = await import('age-encryption')
  const identity = await generateX25519Identity()
  const recipient = await identityToRecipient(identity)
  await run.result({ identity, recipient }, [`# public key: ${recipient}`, identity])
  if (!run.json && !process.stdout.isTTY) run.warn(`Public key: ${recipient}`)
}
