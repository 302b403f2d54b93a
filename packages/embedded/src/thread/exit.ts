// As a process exits, Node ends its threads wherever they are. If one is inside a transaction of lmdb's, the clean-up
// of that package waits for the transaction's lock for ever. So an exit first lets the tasks that are running return.

const [IS_EXITING, RUNNING] = [0, 1]

/** What this thread shares with all those that it starts. */
let state: Int32Array | undefined

/** For a thread that is about to start, which passes it to `withoutExit`. */
export function exitState(): Int32Array {
  if (state) return state
  const shared = new Int32Array(new SharedArrayBuffer(8))
  // First, since a listener that throws or exits keeps the later ones from running.
  process.prependListener('exit', () => {
    Atomics.store(shared, IS_EXITING, 1)
    for (let running; (running = Atomics.load(shared, RUNNING)) > 0;) Atomics.wait(shared, RUNNING, running)
  })
  return (state = shared)
}

/** Runs `task` to its return, unless the process has begun to exit. */
export function withoutExit<T>(shared: Int32Array, task: () => T): T {
  Atomics.add(shared, RUNNING, 1)
  try {
    if (Atomics.load(shared, IS_EXITING)) throw new Error('The process is exiting.')
    return task()
  } finally {
    Atomics.sub(shared, RUNNING, 1)
    Atomics.notify(shared, RUNNING)
  }
}
