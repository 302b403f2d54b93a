export { type ClearOptions, clear } from './clear.js'
export { type Codec, json, text } from './codecs.js'
export { type TypedDatastore, typed } from './typed.js'
