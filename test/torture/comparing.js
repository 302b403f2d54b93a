/** Stands for a result that was `CorruptError`. */
export const REFUSED = Symbol('refused')

/** For damage that is reported. Any other error is thrown on. */
export function refusal(error) {
  if ((error.errors ?? [error]).every(({ code }) => code === 'ERR_CORRUPT')) return REFUSED
  throw error
}

/** Whether both are the same bytes, or both absent. */
export function same(a, b) {
  return a && b ? Buffer.compare(a, b) === 0 : a === b
}
