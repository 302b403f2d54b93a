/** @module cairnstore/cbor */

export {}
