// For the command.

export { type TimedEntry, scanWithDeadlines } from './deadlines.js'
