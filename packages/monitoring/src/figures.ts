import type { MeasuredOperation, OperationMetrics } from '#core'

/** Calls take microseconds and jobs take minutes, so each kind has metrics of its own. */
export type Kind = 'call' | 'job'

export const OPERATIONS: Record<Kind, readonly MeasuredOperation[]> = {
  call: ['get', 'getMany', 'has', 'put', 'delete', 'batch', 'sync', 'scan'],
  job: ['check', 'scrub', 'gc'],
}

export function kindOfOperation(operation: MeasuredOperation): Kind {
  return OPERATIONS.job.includes(operation) ? 'job' : 'call'
}

/** One of the figures that `MeasureDatastore` keeps, and the operations for which it means something. */
export interface Total {
  description: string
  field: Exclude<keyof OperationMetrics, 'latency'>
  operations: readonly MeasuredOperation[]
}

/** The counters. Each exporter names them in its own way. */
export const TOTALS = {
  calls: { description: 'Calls that have ended, failed ones included.', field: 'count', operations: OPERATIONS.call },
  callErrors: { description: 'Calls that failed.', field: 'errors', operations: OPERATIONS.call },
  callBytes: {
    description: 'Bytes of values read or written.',
    field: 'bytes',
    operations: ['get', 'getMany', 'put', 'batch', 'scan'],
  },
  runs: { description: 'Maintenance runs, failed ones included.', field: 'count', operations: OPERATIONS.job },
  runErrors: {
    description: 'Maintenance runs in which a job threw or damage was left.',
    field: 'errors',
    operations: OPERATIONS.job,
  },
  freedBytes: { description: 'Bytes that maintenance gave back.', field: 'bytes', operations: OPERATIONS.job },
} satisfies Record<string, Total>

/** The histograms, with the upper bounds of their buckets in seconds. */
export const DURATIONS: Record<Kind, { description: string; buckets: number[] }> = {
  call: {
    description: 'How long calls took.',
    buckets: [0.00001, 0.00005, 0.0001, 0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10],
  },
  job: { description: 'How long maintenance runs took.', buckets: [0.01, 0.1, 1, 10, 60, 300, 1800, 7200, 43200] },
}

export const DISK_USAGE = 'Bytes that the back ends take up.'
export const LAST_SUCCESS = 'When a maintenance run last ended well, in seconds since 1970.'

export const BACKUPS = {
  lastSuccess: "The time of the repository's newest full backup, in seconds since 1970.",
  lag: 'Seconds since the newest moment that the repository can restore.',
}
