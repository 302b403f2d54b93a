#!/usr/bin/env node
import { CommanderError } from 'commander'
import { USAGE } from './exit-status.js'
import { program } from './program.js'

try {
  await program().parseAsync()
} catch (error) {
  // Commander has printed its message, or the help that was asked for. A verb reports its own failure.
  if (!(error instanceof CommanderError)) throw error
  process.exitCode = error.exitCode === 0 ? 0 : USAGE
}
