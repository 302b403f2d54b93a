// What `backup` and `restore` need of core.

export { stackOfSnapshot } from '../snapshots/snapshot.js'
export { type Reach, covers, isBackEnd, reachesOf } from './reach.js'
export { MARKER_KEY, RestoreGuard } from './restore-guard.js'
export { checkNoUnfinishedRestore } from './unfinished.js'
