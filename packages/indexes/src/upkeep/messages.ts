import { quote } from '#kit'
import type { Misfit } from '../fields.js'
import type { Index } from '../format.js'
import type { Clash } from './draft.js'

export function misfitMessage({ definition }: Index, key: string, { reason }: Misfit): string {
  return `The value of ${quote(key)} does not fit the index ${quote(definition.name)}: ${reason}.`
}

/** It leaves out the values, which may be personal. */
export function clashMessage({ index: { definition }, keys, newcomer = keys[0] }: Clash): string {
  const other = keys.find((key) => key !== newcomer) as string
  return (
    `${quote(newcomer as string)} has the same ${definition.fields.map(quote).join(', ')} as ${quote(other)}, ` +
    `and the index ${quote(definition.name)} is unique.`
  )
}
