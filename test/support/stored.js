import { BaseDatastore } from 'cairnstore'
import { declare } from 'cairnstore/kit'

export const LAYOUT_KEY = '/.cairnstore/layout'

/** What a back end stores, to read or damage as another program would: no layout is checked, and none is recorded. */
export class Stored extends BaseDatastore {
  /** @param withLayout - List the layout record too. */
  constructor(backEnd, { withLayout = false } = {}) {
    super(backEnd.traits)
    declare(this, { foreign: true })
    Object.assign(this, { backEnd, withLayout })
  }

  _open(options) {
    return this.backEnd.open({ readOnly: options.readOnly })
  }

  _close() {
    return this.backEnd.close()
  }

  _get(key) {
    return this.backEnd._get(key, {})
  }

  _batch(operations) {
    return this.backEnd._batch(operations, {})
  }

  _sync() {
    return this.backEnd.sync()
  }

  async *_scan(range) {
    for await (const chunk of this.backEnd._scan({ ...range, limit: undefined }, {})) {
      yield chunk.filter(({ key }) => this.withLayout || key !== LAYOUT_KEY)
    }
  }
}

export const stored = (backEnd, options) => new Stored(backEnd, options)
