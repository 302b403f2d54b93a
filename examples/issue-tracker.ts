// An issue tracker on loopback, with two workers on one encrypted store. Its dashboard is fed by server-sent events.
// TRACKER_SECRET=$(cairnstore keygen) node examples/dist/issue-tracker.js tracker 8080
//
//   POST /users, POST /sessions   {"email", "password"}              Signs up, and logs in. Both give a bearer token.
//   PUT /issues/<id>              {"project", "status", "points", "assignee"}
//   GET /issues?project=p1        That project's issues, by status
//   GET /dashboard?project=p1     Its open issues and their points, now and after each change

import cluster from 'node:cluster'
import { hash, randomBytes, randomUUID, scrypt, timingSafeEqual } from 'node:crypto'
import { once } from 'node:events'
import { type IncomingMessage, type ServerResponse, createServer } from 'node:http'
import { json as readJson } from 'node:stream/consumers'
import { pipeline } from 'node:stream/promises'
import { promisify } from 'node:util'
import { ExpiringDatastore, UniqueError, json, key, transaction, typed, watch } from 'cairnstore'
import { EncryptedDatastore } from 'cairnstore/encryption'
import { type IndexDefinition, IndexingDatastore, lookup, total } from 'cairnstore/indexes'
import { LevelDatastore } from 'cairnstore/level'
import { SharedDatastore } from 'cairnstore/shared'
import { z } from 'zod'

const [folder = 'tracker', port = '8080', sessionMs = '3600000'] = process.argv.slice(2)
const MAX_OPEN_ISSUES = 3
const MAX_BODY_BYTES = 10_000

const name = z.string().min(1).max(200)
const Login = z.object({ email: name, password: name })
const Issue = z.object({
  project: name,
  status: z.enum(['open', 'closed']),
  points: z.number(),
  assignee: name.optional(),
})
type Issue = z.infer<typeof Issue>
interface User {
  email: string
  salt: string
  proof: string
}

// Emails reach no key. The names of projects do, so that a project's issues can be found without their status.
const anyCase = (path: string): IndexDefinition['fields'][number] => ({ path, ignoreCase: true })
const indexes: Record<string, IndexDefinition> = {
  byEmail: { prefix: '/users', codec: 'json', fields: [anyCase('email')], unique: true, hashed: true },
  byAssignee: { prefix: '/issues', codec: 'json', fields: [anyCase('assignee'), 'status'], hashed: true },
  byStatus: {
    prefix: '/issues',
    codec: 'json',
    fields: ['project', 'status'],
    totals: ['points'],
    plaintextKeys: true,
  },
}
const store = new SharedDatastore(folder, () => {
  const keys = [Buffer.from(process.env['TRACKER_SECRET'] ?? '', 'base64')]
  const encrypted = new EncryptedDatastore(new LevelDatastore(`${folder}/data`), { keys })
  return new IndexingDatastore(new ExpiringDatastore(encrypted), indexes)
})
const [users, sessions, issues] = [typed<User>(store, json), typed<string>(store, json), typed<Issue>(store, json)]

class Refusal extends Error {
  readonly status: number

  constructor(status: number, message: string) {
    super(message)
    this.status = status
  }
}

const proofOf = (password: string, salt: string): Promise<Buffer> =>
  promisify(scrypt)(password, salt, 32) as Promise<Buffer>
/** Keys are stored in clear, so a session's holds only a hash of its token. */
const sessionKey = (token: string): string => key('sessions', hash('sha256', token))

async function bodyOf<T>(request: IncomingMessage, schema: z.ZodType<T>): Promise<T> {
  if (!(Number(request.headers['content-length']) <= MAX_BODY_BYTES)) throw new Refusal(413, 'The body is too long.')
  const { data, error } = schema.safeParse(await readJson(request).catch(() => undefined))
  if (error) throw new Refusal(400, z.prettifyError(error))
  return data
}

async function signUp({ email, password }: z.infer<typeof Login>): Promise<string> {
  const [user, salt] = [key('users', randomUUID()), randomUUID()]
  await users.put(user, { email, salt, proof: (await proofOf(password, salt)).toString('base64') })
  return startSession(user)
}

async function logIn({ email, password }: z.infer<typeof Login>): Promise<string> {
  const [user] = await lookup(users, 'byEmail', { equals: [email] }).toArray()
  const proof = await proofOf(password, user?.value.salt ?? '')
  if (!user || !timingSafeEqual(proof, Buffer.from(user.value.proof, 'base64'))) throw new Refusal(401, 'Wrong login.')
  return startSession(user.key)
}

async function startSession(user: string): Promise<string> {
  const token = randomBytes(32).toString('base64url')
  await sessions.put(sessionKey(token), user, { ttlMs: Number(sessionMs) })
  return token
}

/** The limit holds whichever workers the requests come to, since the lookup is a part of the transaction. */
function saveIssue(id: string, issue: Issue): Promise<Issue> {
  return transaction(issues, async (tx) => {
    tx.put(key('issues', id), issue)
    if (issue.assignee === undefined) return issue
    const open = await lookup(tx, 'byAssignee', { equals: [issue.assignee, 'open'] }).toArray()
    if (open.length > MAX_OPEN_ISSUES) throw new Refusal(409, `Nobody may have over ${MAX_OPEN_ISSUES} open issues.`)
    return issue
  })
}

/** The watcher reads the session too, so the stream ends when that expires. */
async function streamDashboard(session: string, project: string, response: ServerResponse): Promise<void> {
  const gone = new AbortController()
  response.once('close', () => gone.abort())
  const totals = watch(
    store,
    async (tx) => (await tx.get(session)) && total(tx, 'byStatus', { equals: [project, 'open'] }),
    { signal: gone.signal },
  )
  async function* events(): AsyncGenerator<string> {
    for await (const open of totals) {
      if (!open) return
      yield `data: ${JSON.stringify(open)}\n\n`
    }
  }
  response.writeHead(200, { 'content-type': 'text/event-stream', 'cache-control': 'no-store' })
  await pipeline(events, response)
}

async function answer(request: IncomingMessage, response: ServerResponse): Promise<unknown> {
  const { pathname, searchParams } = new URL(request.url ?? '/', 'http://localhost')
  const [route, project] = [`${request.method} ${pathname}`, searchParams.get('project') ?? '']
  if (route === 'POST /users') return signUp(await bodyOf(request, Login))
  if (route === 'POST /sessions') return logIn(await bodyOf(request, Login))

  const session = sessionKey(request.headers.authorization?.replace(/^Bearer /, '') ?? '')
  if (!(await sessions.has(session))) throw new Refusal(401, 'Log in first.')
  const [, id] = /^PUT \/issues\/([\w-]{1,64})$/.exec(route) ?? []
  if (id) return saveIssue(id, await bodyOf(request, Issue))
  if (route === 'GET /issues') return lookup(issues, 'byStatus', { equals: [project], limit: 100 }).toArray()
  if (route === 'GET /dashboard') return streamDashboard(session, project, response)
  throw new Refusal(404, 'There is no such page.')
}

function serve(request: IncomingMessage, response: ServerResponse): void {
  const send = (status: number, body: unknown): void => {
    if (!response.headersSent)
      response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(body))
  }
  response.setHeader('x-worker', process.pid)
  answer(request, response).then(
    (body) => send(200, body),
    (error: unknown) => {
      if (error instanceof Refusal) return send(error.status, error.message)
      if (error instanceof UniqueError) return send(409, 'That email is taken.')
      if (!response.destroyed) console.error(error)
      send(500, 'Something went wrong.')
    },
  )
}

if (cluster.isPrimary) {
  const started = await Promise.all([1, 2].map(() => once(cluster.fork(), 'listening')))
  console.log(`http://127.0.0.1:${(started[0]?.[0] as { port: number }).port}`)
} else {
  await store.open()
  createServer(serve).listen(Number(port), '127.0.0.1')
}
