/**
 * Indexes that keep themselves up to date. Runs in Node and in a browser.
 * @module cairnstore/indexes
 */

export type { IndexDefinition, IndexField } from './definitions.js'
export { IndexingDatastore } from './indexing-datastore.js'
export { lookup, lookupPage } from './lookups/lookup.js'
export type { Lookup, PageLookup } from './lookups/question.js'
export { readIndex } from './lookups/read-index.js'
export type { IndexRequest, IndexRun } from './lookups/run.js'
export { declaredIndexes, dropUnusedIndexes, manageIndexes } from './manage.js'
export type { IndexState, IndexTask } from './states.js'
export { type Total, type TotalQuery, total } from './totals/total.js'
