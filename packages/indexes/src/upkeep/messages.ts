import { quote } from '#kit'
import { listFields } from '../definitions.js'
import type { Misfit } from '../fields.js'
import type { Index } from '../format.js'
import type { Clash } from './draft.js'

export function misfitMessage({ definition }: Index, key: string, { message }: Misfit): string {
  return `The value of ${quote(key)} does not fit the index ${quote(definition.name)}: ${message}.`
}

/** It leaves out the values, which may be personal. */
export function clashMessage({ index: { definition }, keys, newcomer = keys[0] }: Clash): string {
  const other = keys.find((key) => key !== newcomer) as string
  return (
    `${quote(newcomer as string)} has the same ${listFields(definition)} as ${quote(other)}, ` +
    `and the index ${quote(definition.name)} is unique.`
  )
}
