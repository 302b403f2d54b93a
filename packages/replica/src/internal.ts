// For the command.

export { verified } from './verified.js'
