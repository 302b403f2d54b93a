/** @module cairnstore/indexes */

export {}
