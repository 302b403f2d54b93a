import { createRequire } from 'node:module'
import { Command } from 'commander'
import type { KeyPart } from '#core'
import { examplesOf } from './examples.js'
import type { CommonOptions, Invocation } from './invocation.js'
import { duration, fieldValue, fieldValues, rate, repeated, wholeNumber } from './option-values.js'
import { harmless } from './terminal/harmless.js'

/** A verb gets its options, then its arguments. It may resolve with an exit status. */
type Verb = (run: Invocation, options: never, ...args: never[]) => Promise<number | void>

const DRY_RUN = ['-n, --dry-run', 'say what would happen, and change nothing'] as const
const PREFIX = ['-p, --prefix <prefix>', 'only the keys beneath this prefix'] as const
const SALVAGE = ['--salvage', 'give up what cannot be repaired, and keep the damaged files aside'] as const
const JOURNAL = ['--journal <mountpoint>', 'which journal, if it is not all of the stack'] as const
const LIVE = ['--live', 'go on until Ctrl-C'] as const
const TOKEN_FILE = ['--token-file <file>', 'holds the bearer token (default: $CAIRNSTORE_TOKEN)'] as const
const IGNORE_DEADLINES = [
  '--ignore-deadlines',
  'keep expiring keys for ever where the target cannot expire them',
] as const
const RAW = ['--raw', 'show what the back ends store, past the wrappers that encode values or keep records'] as const
const IDENTITY = ['-i, --identity <file>', 'holds the age identities that open an encrypted backup', repeated] as const
const VALUES = ['-v, --values', 'show the values too: as text, as decoded CBOR, or in hex'] as const
const CBOR = ['--cbor', 'the same, but decode CBOR also where a value could be text'] as const
const PART = [
  '--part <value>',
  'add a part to the key or prefix, as key() spells it: text, or 12, 12n, true, "12", date:2026-01-31 or hex:00ff',
  fieldValues,
] as const
const FIELD_VALUES = [
  '[value...]',
  'of its first fields: text, or 12, 12n, true, "12", date:2026-01-31 or hex:00ff',
  fieldValues,
] as const

/** The command line. Nothing but commander is loaded until a verb runs, and then only that verb's modules. */
export function program(): Command {
  const { version } = createRequire(import.meta.url)('../../../package.json') as { version: string }
  const root = new Command('cairnstore')
    .usage('<verb> <directory> ...')
    .description('Reads, writes and maintains the store in a directory.')
    .version(version)
    .exitOverride()
    .configureOutput({ outputError: (text, write) => write(harmless(asOurs(text))) })
    .configureHelp({
      subcommandTerm: (command) => `${command.name()} ${command.usage().replace(/^\[options\] ?/, '')}`,
    })
    .addHelpText(
      'after',
      '\nExit status: 0 success, 1 damage or failure, 2 wrong usage, 3 no such key or blob, 4 store in use.',
    )
  addStoreVerbs(root.commandsGroup('Stores:'))
  addKeyVerbs(root.commandsGroup('Keys:'))
  addBlobVerbs(root.commandsGroup('Blobs:'))
  addJobVerbs(root.commandsGroup('Maintenance:'))
  addTransferVerbs(root.commandsGroup('Moving data:'))
  addBackupVerbs(root.commandsGroup('Backups:'))
  addJournalVerbs(root.commandsGroup('Journals:'))
  for (const command of root.commands) {
    if (command.usage().includes('<key>') || command.options.some(({ long }) => long === '--prefix'))
      command.option(...PART)
  }
  return root.commandsGroup('Help:').helpCommand('help [verb]', "show a verb's options")
}

function addStoreVerbs(root: Command): void {
  verb(root, 'init <directory>', () => import('./verbs/init.js'), 'init')
    .description('create a store, or the back ends that its spec names')
    .option('--engine <name>', 'the back end: level (the default, beneath a checksum), sqlite or lmdb')
    .option('--shared', 'let any number of processes, and this command, use the store at once')
    .option('--accept-layout', 'go on without a lost mount, or a journal, indexes or mirror that the spec has dropped')
  verb(root, 'info <directory>', () => import('./verbs/info.js'), 'info')
    .description('show the stack, its disk use, its recorded layout, its indexes and who holds it')
    .option(...RAW)
  verb(root, 'migrate <directory>', () => import('./verbs/migrate.js'), 'migrate')
    .description('bring the data to the stack that cairnstore.json now describes')
    .option('--from <file>', 'the spec that wrote the data, if the folder does not remember it')
    .option('--keep-old', 'keep the old back ends')
    .option('--app-stopped', 'say that no process uses the store, where a server cannot tell')
    .option(...IGNORE_DEADLINES)
    .option(...DRY_RUN)
  verb(root, 'du <directory>', () => import('./verbs/du.js'), 'du')
    .description('show where the bytes are, largest first')
    .option(...RAW)
    .option(...PREFIX)
    .option('--depth <levels>', 'how many levels beneath the prefix to tell apart', wholeNumber(0), 1)
    .option('--limit <count>', 'how many rows to show', wholeNumber(1, 100_000), 50)
  verb(root, 'keygen', () => import('./verbs/keygen.js'), 'keygen')
    .description('print a new secret for an encrypted store')
    .option('--age', 'print a key pair for encrypted backups instead, as age-keygen does')
}

function addKeyVerbs(root: Command): void {
  verb(root, 'put <directory> <key> [value]', () => import('./verbs/keys.js'), 'put')
    .description('store the value, or standard input')
    .option('-f, --file <file>', 'take the value from a file')
    .option('--ttl <time>', 'let the key expire, as in 30s, 15m, 12h or 7d', duration)
    .option(...DRY_RUN)
  verb(root, 'get <directory> <key>', () => import('./verbs/keys.js'), 'get')
    .description("write a value's bytes to standard output")
    .option(...RAW)
  verb(root, 'delete <directory> <key>', () => import('./verbs/keys.js'), 'remove')
    .description('delete a key')
    .option(...DRY_RUN)
  verb(root, 'ls <directory>', () => import('./verbs/ls.js'), 'ls')
    .description('list keys')
    .option(...VALUES)
    .option(...CBOR)
    .option(...RAW)
    .option(...PREFIX)
    .option('-r, --reverse', 'last key first')
    .option('--limit <count>', 'one page of this many keys, with a cursor for the next', wholeNumber(1))
    .option('--cursor <cursor>', 'go on after an earlier page')
  verb(root, 'lookup <directory> <index>', () => import('./verbs/lookup.js'), 'lookup')
    .description('list the keys that an index finds')
    .option(...VALUES)
    .option(...CBOR)
    .argument(...FIELD_VALUES)
    .option('--gt <value>', 'the next field is above this', fieldValue)
    .option('--gte <value>', 'it is this or above', fieldValue)
    .option('--lt <value>', 'it is below this', fieldValue)
    .option('--lte <value>', 'it is this or below', fieldValue)
    .option('-r, --reverse', 'last key first')
    .option('--limit <count>', 'one page of this many keys, with a cursor for the next', wholeNumber(1))
    .option('--cursor <cursor>', 'go on after an earlier page')
  verb(root, 'total <directory> <index>', () => import('./verbs/total.js'), 'total')
    .description('count the records that an index finds, and sum their fields')
    .argument(...FIELD_VALUES)
  verb(root, 'clear <directory>', () => import('./verbs/clear.js'), 'clear')
    .description('delete every key beneath a prefix')
    .requiredOption('-p, --prefix <prefix>', 'the keys to delete; / for all')
    .option(...DRY_RUN)
}

function addBlobVerbs(root: Command): void {
  const blob = root
    .command('blob')
    .usage('put|get|ls|delete <directory> ...')
    .description('store and read files of any size')
    .helpCommand(false)
  const blobVerb = (usage: string, name: 'put' | 'get' | 'ls' | 'remove'): Command =>
    verb(blob, usage, () => import('./verbs/blobs.js'), name).option(
      '--mount <mountpoint>',
      'which blobs, if the stack has several',
    )
  blobVerb('put <directory> <name> [file]', 'put')
    .description('store the file, or standard input')
    .option(...DRY_RUN)
  blobVerb('get <directory> <name>', 'get')
    .description("write a blob's bytes to standard output")
    .option('--start <offset>', 'begin at this byte', wholeNumber(0))
    .option('--end <offset>', 'stop before this byte', wholeNumber(0))
  blobVerb('ls <directory>', 'ls')
    .description('list blobs with their sizes')
    .option('-p, --prefix <text>', 'only the names that start with this')
  blobVerb('delete <directory> <name>', 'remove')
    .description('delete a blob')
    .option(...DRY_RUN)
}

function addJobVerbs(root: Command): void {
  jobVerb(root, 'check')
    .description('look quickly for what a crash leaves')
    .option(...SALVAGE)
    .option(...DRY_RUN)
  jobVerb(root, 'scrub')
    .description('read everything, and repair what can be')
    .option(...SALVAGE)
    .option(...DRY_RUN)
  jobVerb(root, 'gc')
    .description('give back the space of what was deleted')
    .option('--full', 'rewrite PostgreSQL, SQLite and LMDB stores, which shrinks them while calls wait')
    .option(...DRY_RUN)
}

function jobVerb(root: Command, name: 'check' | 'scrub' | 'gc'): Command {
  return verb(root, `${name} <directory>`, () => import('./verbs/jobs.js'), name)
    .option(...PREFIX)
    .option('--rate <size>', 'at most this much a second, as in 500kB or 20MB', rate)
    .option('--for <time>', 'stop after this long, as in 30s or 15m, and print a cursor', duration)
    .option('--cursor <cursor>', 'go on where an earlier run stopped')
}

function addTransferVerbs(root: Command): void {
  verb(root, 'import <directory> <folder>', () => import('./verbs/import.js'), 'importFolder')
    .description("store a folder's files as keys")
    .option('-p, --prefix <prefix>', 'a file becomes the key <prefix>/<relative path>')
    .option(...DRY_RUN)
  verb(root, 'export <directory> <folder>', () => import('./verbs/export.js'), 'exportFolder')
    .description('write keys to a folder as files')
    .option(...RAW)
    .option('-p, --prefix <prefix>', 'only the keys beneath this prefix, which is left out of the paths')
    .option('--ignore-deadlines', 'also write the keys that expire, as files that do not')
    .option(...DRY_RUN)
  verb(root, 'copy <from> <to>', () => import('./verbs/copy.js'), 'copy')
    .description('copy keys to another store, and verify them')
    .option(...PREFIX)
    .option(...IGNORE_DEADLINES)
    .option(...DRY_RUN)
}

function addBackupVerbs(root: Command): void {
  verb(root, 'backup <directory> [file]', () => import('./verbs/backups.js'), 'backup')
    .description("save the store to its spec's repository, or to a file; - for a pipe")
    .option('--follow', "go on until Ctrl-C, and ship the journal's changes to the repository every second")
    .option('--every <time>', 'with --follow: how often to take a full backup (default: 24h)', duration)
    .option('--take-over', 'continue the backups of the store that this one was restored from')
    .option('-z, --compress', 'compress the backup')
    .option(
      '--base <file>',
      'save only what differs from this chain; give it once for each link, oldest first',
      repeated,
    )
    .option('-r, --recipient <age1...>', 'encrypt the backup to this age public key; give it once for each', repeated)
    .option(...IDENTITY)
    .option('--plaintext', 'save the values of a stack that encrypts in clear')
    .option('--allow-empty', 'let a backup with no keys replace one that has some')
  verb(root, 'backups <directory>', () => import('./verbs/repository.js'), 'backups')
    .description("list the repository's backups, and the spans of time that can be restored")
    .option('--max-age <time>', 'exit with 1 if the newest such moment is older, as in 5m or 26h', duration)
  verb(root, 'restore <directory> [file...]', () => import('./verbs/backups.js'), 'restore')
    .description('fill the store from its repository, a backup or a chain of them; - for a pipe')
    .option('--at <time>', 'the moment to take from the repository: latest, "10m ago", 14:04 or 2027-01-31T14:04Z')
    .option('-p, --prefix <prefix>', 'put back only the keys beneath this prefix, beside a running app')
    .option('--replace', 'delete all that the store, or the prefix, holds')
    .option('-n, --dry-run', 'with --prefix: count what would change, and change nothing')
    .option(...IGNORE_DEADLINES)
    .option('--ignore-head', 'start a journal afresh, without the head that the backup has')
    .option(...IDENTITY)
  verb(root, 'verify <directory|file...>', () => import('./verbs/backups.js'), 'verify')
    .description("read all of a store's repository, a backup or a chain of them; - for a pipe")
    .option(...IDENTITY)
}

function addJournalVerbs(root: Command): void {
  verb(root, 'changes <directory|url>', () => import('./verbs/changes.js'), 'changes')
    .description("print a journal's change stream")
    .option('--from <token>', 'start (the default), now, or the token of a checkpoint')
    .option(...PREFIX)
    .option(...LIVE)
    .option(...JOURNAL)
    .option(...TOKEN_FILE)
  verb(root, 'rollback <directory>', () => import('./verbs/rollback.js'), 'rollback')
    .description('undo the writes above a watermark')
    .argument('<watermark>', 'the last one to keep', wholeNumber(-1))
    .option(...JOURNAL)
    .option(...DRY_RUN)
  verb(root, 'serve <directory>', () => import('./verbs/serve.js'), 'serve')
    .description('serve the change stream over HTTP')
    .option('--host <host>', 'where to listen; any but loopback needs a bearer token', '127.0.0.1')
    .option('--port <port>', '0 for any free one', wholeNumber(0, 65535), 7070)
    .option('--max-connections <count>', 'the most streams at a time', wholeNumber(1))
    .option(...JOURNAL)
    .option(...TOKEN_FILE)
  verb(root, 'replicate <from> <to>', () => import('./verbs/replicate.js'), 'replicate')
    .description('make a store equal to a journal, in a directory or at a URL')
    .option(...LIVE)
    .option(...IGNORE_DEADLINES)
    .option('--replace', 'delete all that the target holds, and copy everything anew')
    .option(...JOURNAL)
    .option(...TOKEN_FILE)
  verb(root, 'promote <directory>', () => import('./verbs/promote.js'), 'promote').description(
    "make a replica a store of its own, which takes the app's writes",
  )
}

/** Adds a verb that is the export `name` of a module. */
function verb<Name extends string>(
  root: Command,
  usage: string,
  load: () => Promise<Record<NoInfer<Name>, Verb>>,
  name: Name,
): Command {
  const command = root.command(usage)
  if (!['init', 'migrate', 'promote', 'backups', 'verify', 'keygen'].includes(name))
    command.option('--read-only', 'change no file of the store that is read')
  return command
    .option('--json', 'print the result as JSON')
    .option('--types <module>', 'a file or package whose default export holds your own spec types')
    .addHelpText('after', examplesOf(root.parent ? `${root.name()} ${command.name()}` : command.name()))
    .action(async function (this: Command) {
      const [{ Invocation }, verbs] = await Promise.all([import('./invocation.js'), load()])
      const { part, ...options } = this.opts<CommonOptions & { prefix?: string; part?: KeyPart[] }>()
      const args = this.processedArgs as string[]
      await new Invocation(options).perform(async (run) => {
        if (part) {
          const { withParts } = await import('./key-parts.js')
          if (usage.includes('<key>')) args[1] = withParts(args[1], part)
          else options.prefix = withParts(options.prefix, part)
        }
        return verbs[name](run, options as never, ...(args as []))
      })
    })
}

/** Commander's message under our name, and without the value of an unknown option, which may be a secret. */
function asOurs(message: string): string {
  return message.replace(/^error:/, 'cairnstore:').replace(/(unknown option '--[^=']*)=.*'/s, "$1'")
}
