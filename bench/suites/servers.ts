import { randomBytes } from 'node:crypto'
import { GetObjectCommand, PutObjectCommand, S3Client } from '@aws-sdk/client-s3'
import type { Datastore } from 'cairnstore'
import { PostgresDatastore } from 'cairnstore/postgres'
import { S3Datastore } from 'cairnstore/s3'
import pg from 'pg'
import { type Figure, ROUNDS, inParallel, interleave, millisecondsOf, ratio } from '../harness.js'
import { startPostgres } from '../servers/postgres.js'
import { startSeaweedfs } from '../servers/seaweedfs.js'

type Contender = Pick<Datastore, 'put' | 'get'>

const VALUE = randomBytes(128)
/** A round alternates the contenders this often, so that both meet the same checkpoints and compactions. */
const TURNS = 10

export async function run(): Promise<Figure[]> {
  return [...(await onPostgres()), ...(await onS3())]
}

async function onPostgres(): Promise<Figure[]> {
  const server = await startPostgres()
  const { connectionString } = server
  const pool = new pg.Pool({ connectionString }).on('error', () => {})
  const store = new PostgresDatastore({ connectionString, table: 'ours' })
  try {
    await pool.query('CREATE TABLE raw (key bytea PRIMARY KEY, value bytea NOT NULL)')
    // The driver at its best: a pool of its default size, as ours is, with prepared statements.
    const put = { name: 'put', text: 'INSERT INTO raw VALUES ($1, $2) ON CONFLICT (key) DO UPDATE SET value = $2' }
    const get = { name: 'get', text: 'SELECT value FROM raw WHERE key = $1' }
    const raw: Contender = {
      put: async (key, value) => void (await pool.query({ ...put, values: [Buffer.from(key), value] })),
      get: async (key) => (await pool.query<{ value: Buffer }>({ ...get, values: [Buffer.from(key)] })).rows[0]?.value,
    }
    return [
      ...(await singleCalls('PostgreSQL', store, raw, 200)),
      {
        ...(await compare(
          'PostgreSQL put, 64 at once, to a pool of single inserts',
          store,
          raw,
          1280,
          64,
          putOf('/many'),
        )),
        atLeast: 3,
      },
    ]
  } finally {
    await Promise.all([store.close(), pool.end()])
    await server.stop()
  }
}

async function onS3(): Promise<Figure[]> {
  const server = await startSeaweedfs()
  const { clientConfig, bucket: Bucket } = server
  const client = new S3Client(clientConfig)
  const store = new S3Datastore({ client, bucket: Bucket, prefix: 'ours' })
  const nameOf = (key: string): string => `raw/data/${key.replaceAll('/', '-')}`
  const raw: Contender = {
    put: async (key, Body) => void (await client.send(new PutObjectCommand({ Bucket, Key: nameOf(key), Body }))),
    get: async (key) =>
      (await client.send(new GetObjectCommand({ Bucket, Key: nameOf(key) }))).Body?.transformToByteArray(),
  }
  try {
    return await singleCalls('S3', store, raw, 30)
  } finally {
    await store.close()
    client.destroy()
    await server.stop()
  }
}

async function singleCalls(name: string, ours: Contender, raw: Contender, count: number): Promise<Figure[]> {
  const get: Step = async (contender, index) => {
    if (!(await contender.get(`/one/${index}`))) throw new Error(`${name} lost a key.`)
  }
  return [
    {
      ...(await compare(`${name} put, one at a time, to the driver`, ours, raw, count, 1, putOf('/one'))),
      atLeast: 0.9,
    },
    { ...(await compare(`${name} get, one at a time, to the driver`, ours, raw, count, 1, get)), atLeast: 0.9 },
  ]
}

type Step = (contender: Contender, index: number) => Promise<unknown>

function putOf(prefix: string): Step {
  return (contender, index) => contender.put(`${prefix}/${index}`, VALUE)
}

/** Our rate over the driver's. Each takes `count` steps a turn, `width` at a time, and never the same step twice. */
async function compare(
  name: string,
  ours: Contender,
  raw: Contender,
  count: number,
  width: number,
  step: Step,
): Promise<Figure> {
  const turnsOf = (contender: Contender): (() => Promise<number>) => {
    let taken = 0
    return () => millisecondsOf(() => inParallel(count, width, () => step(contender, taken++)))
  }
  const contenders = { ours: turnsOf(ours), raw: turnsOf(raw) }
  // Opens the connections and warms the code.
  await interleave(contenders, 2)
  const times = await interleave(contenders, ROUNDS * TURNS)
  const byRound = (turns: number[]): number[] =>
    Array.from({ length: ROUNDS }, (_, round) =>
      turns.slice(round * TURNS, (round + 1) * TURNS).reduce((a, b) => a + b),
    )
  return ratio(name, byRound(times.raw), byRound(times.ours))
}
