import { createRequire } from 'node:module'
import { Command, Option } from 'commander'
import type { CommonOptions, Invocation } from './invocation.js'
import { duration, wholeNumber } from './option-values.js'
import { harmless } from './terminal/harmless.js'

/** A verb gets its options, then its arguments. It may resolve with an exit status. */
type Verb = (run: Invocation, options: never, ...args: never[]) => Promise<number | void>

const DRY_RUN = ['-n, --dry-run', 'say what would happen, and change nothing'] as const
const PREFIX = ['-p, --prefix <prefix>', 'only the keys beneath this prefix'] as const
const SALVAGE = ['--salvage', 'give up what cannot be repaired, and keep the damaged files aside'] as const
const TOKEN_FILE = ['--token-file <file>', 'holds the bearer token (default: $CAIRNSTORE_TOKEN)'] as const

/** The command line. Nothing but commander is loaded until a verb runs, and then only that verb's modules. */
export function program(): Command {
  const { version } = createRequire(import.meta.url)('../../../package.json') as { version: string }
  const root = new Command('cairnstore')
    .usage('<verb> <directory> ...')
    .description('Reads, writes and maintains the store in a directory.')
    .version(version)
    .exitOverride()
    .configureOutput({ outputError: (text, write) => write(harmless(text.replace(/^error:/, 'cairnstore:'))) })
    .addHelpText('after', '\nExit status: 0 for success, 1 for damage or failure, 2 for wrong usage.')

  const verb = (usage: string, description: string, load: () => Promise<Verb>): Command =>
    root
      .command(usage)
      .description(description)
      .option('--json', 'print the result as JSON')
      .option('--types <module>', 'a module whose default export holds your own spec types')
      .action(async function (this: Command) {
        const [{ Invocation }, perform] = await Promise.all([import('./invocation.js'), load()])
        const options = this.opts<CommonOptions>()
        await new Invocation(options).perform((run) => perform(run, options as never, ...(this.processedArgs as [])))
      })

  root.commandsGroup('Stores:')
  verb(
    'init <directory>',
    'create a store, or the back ends that its spec names',
    async () => (await import('./verbs/init.js')).init,
  )
  verb(
    'info <directory>',
    'show the stack, its capabilities and its disk use',
    async () => (await import('./verbs/info.js')).info,
  )

  root.commandsGroup('Keys:')
  const keys = () => import('./verbs/keys.js')
  verb(
    'put <directory> <key> [value]',
    'store a value: the argument, or standard input',
    async () => (await keys()).put,
  )
    .option('-f, --file <file>', 'take the value from a file')
    .option('--ttl <time>', 'let the key expire, as in 30s, 15m, 12h or 7d', duration)
    .option(...DRY_RUN)
  verb('get <directory> <key>', "write a value's bytes to standard output", async () => (await keys()).get)
  verb('delete <directory> <key>', 'delete a key', async () => (await keys()).remove).option(...DRY_RUN)
  verb('ls <directory>', 'list keys', async () => (await import('./verbs/ls.js')).ls)
    .option(...PREFIX)
    .option('-r, --reverse', 'last key first')
    .option('--limit <count>', 'one page of this many keys, with a cursor for the next', wholeNumber(1))
    .option('--cursor <cursor>', 'go on after an earlier page')
  verb('clear <directory>', 'delete every key beneath a prefix', async () => (await import('./verbs/clear.js')).clear)
    .requiredOption('-p, --prefix <prefix>', 'the keys to delete; / for all')
    .option(...DRY_RUN)

  root.commandsGroup('Maintenance:')
  const jobs = () => import('./verbs/jobs.js')
  verb('check <directory>', 'look quickly for what a crash leaves', async () => (await jobs()).check)
    .option(...SALVAGE)
    .option(...DRY_RUN)
  verb('scrub <directory>', 'read everything, and repair what can be', async () => (await jobs()).scrub)
    .option(...SALVAGE)
    .option(...DRY_RUN)
  verb('gc <directory>', 'give back the space of what was deleted', async () => (await jobs()).gc).option(...DRY_RUN)

  root.commandsGroup('Moving data:')
  verb(
    'import <directory> <folder>',
    "store a folder's files as keys",
    async () => (await import('./verbs/import.js')).importFolder,
  )
    .option('-p, --prefix <prefix>', 'a file becomes the key <prefix>/<relative path>')
    .option(...DRY_RUN)
  verb(
    'export <directory> <folder>',
    'write keys to a folder as files',
    async () => (await import('./verbs/export.js')).exportFolder,
  )
    .option('-p, --prefix <prefix>', 'only the keys beneath this prefix, which is left out of the paths')
    .option(...DRY_RUN)
  verb(
    'copy <from> <to>',
    'copy keys to another store, and verify them',
    async () => (await import('./verbs/copy.js')).copy,
  )
    .option(...PREFIX)
    .option(...DRY_RUN)

  return root
}
