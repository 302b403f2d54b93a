/** For each verb: command lines without `cairnstore` and the verb, each with what it is for. */
const EXAMPLES: Record<string, Record<string, string>> = {
  init: {
    shop: 'LevelDB beneath a checksum',
    'shop --shared': 'the same, and this command works while the app runs',
    'shop --engine sqlite': 'one file that other tools can read',
  },
  info: { shop: 'the stack, its size, and who has it open', 'shop --read-only': 'the same, without changing any file' },
  migrate: {
    'shop --dry-run': 'after editing shop/cairnstore.json: the plan, and the room that it needs',
    shop: 'do it; after a kill, the same command finishes the work',
  },
  du: { shop: 'which top-level prefix is the largest', 'shop --prefix /issues --limit 10': 'the ten largest tenants' },
  keygen: { '': 'a secret for an encrypted store', '--age > backup-key.txt': 'a key pair for encrypted backups' },
  put: {
    'shop /settings/theme dark': 'a short text',
    'shop /logo --file logo.png': 'the bytes of a file',
    'shop /locks/deploy yes --ttl 15m': 'a key that expires, in a stack with expiry',
  },
  get: {
    'shop /logo > logo.png': 'the exact bytes',
    'shop /issues --part globex-2 --part 7': "what the app stored under key('issues', 'globex-2', 7)",
  },
  delete: {
    'shop /settings/theme': 'one key',
    'shop /issues --part globex-2 --part 7 --dry-run': 'show which key that is',
  },
  ls: {
    'shop --prefix /issues --part globex-2 --values': "one tenant's records",
    'shop --reverse --limit 20': 'the last 20 keys, and a cursor for more',
  },
  lookup: {
    'shop byEmail ada@example.com --values': 'the record with that email',
    'shop byPoints globex-2 --gte 5 --limit 20': 'the first field fixed, and the second from 5 up',
  },
  total: {
    'shop byStatus': 'all records of the index',
    'shop byStatus globex-2 open': 'those with these first two fields',
  },
  clear: {
    'shop --prefix /issues --part globex-2 --dry-run': 'how many keys would go',
    'shop --prefix /sessions': 'log everybody out',
  },
  'blob put': { 'shop videos/intro.mp4 intro.mp4': 'a file of any size' },
  'blob get': {
    'shop videos/intro.mp4 > intro.mp4': 'all of it',
    'shop videos/intro.mp4 --end 1024 > head.bin': 'its first 1,024 bytes',
  },
  'blob ls': { 'shop --prefix videos/': 'the names that start so, with their sizes' },
  'blob delete': { 'shop videos/intro.mp4': 'gc then gives its space back' },
  check: { shop: 'after a crash; status 1 means that damage is left', 'shop --dry-run': 'look, and repair nothing' },
  scrub: {
    'shop --dry-run': 'find all damage, and change nothing',
    'shop --rate 20MB --for 10m': 'gently, beside the app',
    'shop --salvage': 'with no backup left: keep all that can be read',
  },
  gc: {
    shop: 'give space back, also on a full disk',
    'shop --full': 'shrink SQLite, LMDB or PostgreSQL while calls wait',
  },
  import: { 'shop notes --prefix /notes': 'notes/a.txt becomes the key /notes/a.txt' },
  export: { 'shop out --prefix /notes': 'the key /notes/a.txt becomes out/a.txt' },
  copy: { 'shop other': 'every key, into a store that init has made', 'shop other --prefix /users': 'only those keys' },
  backup: {
    shop: 'a full backup to the repository in shop/cairnstore.json',
    'shop --follow': 'one a day, and every change in between',
    'shop shop.backup': 'one file',
  },
  backups: {
    shop: 'which moments can be restored',
    'shop --max-age 5m': 'for a monitor: fail if backups have stopped',
  },
  restore: {
    'shop --at latest': 'into a new folder that has only the spec',
    'shop --at 14:04 --prefix /issues --part globex-2 --dry-run': 'what would change for one tenant',
    'shop --at 14:04 --prefix /issues --part globex-2 --replace': 'put it back, while the app runs',
    'shop shop.backup --replace': 'everything, from a file',
  },
  verify: { 'shop --identity backup-key.txt': 'an encrypted repository', 'shop.backup': 'one file' },
  changes: {
    'shop --from now --live --prefix /users': 'watch the writes to these keys',
    'shop --json': 'all that it holds, with the values',
  },
  rollback: {
    'chain 1200 --dry-run': 'what would be undone',
    'chain 1200': 'undo all after block 1200, with the app stopped',
  },
  serve: {
    chain: 'on 127.0.0.1:7070',
    'chain --host 0.0.0.0 --token-file token.txt': 'to other machines, behind a TLS proxy',
  },
  replicate: {
    'chain replica': 'catch up once',
    'http://127.0.0.1:7070 replica --live': 'follow a server until Ctrl-C',
  },
  promote: { replica: 'once its source is gone for good' },
}

/** The end of a verb's help. */
export function examplesOf(verb: string): string {
  const lines = Object.entries(EXAMPLES[verb] ?? {}).map(
    ([rest, what]) => [`cairnstore ${verb} ${rest}`, what] as const,
  )
  const width = Math.max(...lines.map(([command]) => command.length))
  return `\nExamples:\n${lines.map(([command, what]) => `  ${command.padEnd(width)}  # ${what}`).join('\n')}`
}
