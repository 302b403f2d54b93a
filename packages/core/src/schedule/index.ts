export { type Schedule, type ScheduleOptions, type ScheduledRun, scheduleMaintenance } from './schedule-maintenance.js'
