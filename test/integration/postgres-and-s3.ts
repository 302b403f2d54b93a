import { MeasureDatastore, MountDatastore } from 'cairnstore'
import { describe, test } from 'vitest'
import { conform } from '../support/conformance.js'

/** The server is not running yet when tests are declared, so the cases that a store rules out go by name. */
export const RULED_OUT = {
  postgres: /^deadlines:|^two instances: a back end that is not shared/,
  s3: /^deadlines:|^two instances|: an atomic batch (that is aborted|is all or nothing when)/,
}

export function testConformance(create, scale, ruledOut, wrap?) {
  const applies = ({ name }) => !ruledOut.test(name) && !(wrap && /^two instances|the layout record/.test(name))
  describe(wrap ? 'conformance under wrappers' : 'conformance', () =>
    conform({ create, wrap, scale }, { declare: test.concurrent, applies }),
  )
}

export function testBareAndWrapped(create, scale, ruledOut) {
  testConformance(create, scale, ruledOut)
  testConformance(create, scale, ruledOut, (child) => new MeasureDatastore(new MountDatastore({ '/': child })))
}
