export { MirrorDatastore, type MirrorOptions } from './mirror-datastore.js'
export type { MirrorStatus } from './side.js'
