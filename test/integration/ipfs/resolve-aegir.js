/** A module hook for Node, so that the suites are loaded just as npm installed them. */
export function resolve(specifier, context, next) {
  return next(specifier === 'aegir/chai' ? new URL('aegir-chai.js', import.meta.url).href : specifier, context)
}
