// The js-stores suites import `aegir/chai` without depending on it. This is the part of it that they use.
import { Assertion, expect, use } from 'chai'
import chaiAsPromised from 'chai-as-promised'

use(chaiAsPromised)

// They write `to.be.true()`. Reading the property asserts, as ever; the call that follows has nothing left to do.
for (const name of ['true', 'false', 'ok', 'exist']) {
  Assertion.overwriteProperty(
    name,
    (assert) =>
      function () {
        assert.call(this)
        return () => this
      },
  )
}

export { expect }
