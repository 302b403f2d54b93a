import { spawn } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { readFileSync, readdirSync } from 'node:fs'
import { request } from 'node:http'
import { createInterface } from 'node:readline'
import { json } from 'node:stream/consumers'
import { expect, onTestFinished, test } from 'vitest'
import { root } from '../support/docs.js'
import { tempFolder } from '../support/folders.js'

const ANN = { email: 'Ann@Example.org', password: 'correct horse' }

async function start(...more) {
  const [folder, workers] = [tempFolder(), new Set()]
  const env = { ...process.env, TRACKER_SECRET: randomBytes(32).toString('base64') }
  const args = ['examples/dist/issue-tracker.js', folder, '0', ...more]
  const primary = spawn(process.execPath, args, { cwd: root, env, stdio: ['ignore', 'pipe', 'inherit'] })
  // The workers have the same pipe, so it closes once they have ended too.
  onTestFinished(() => (primary.kill(), once(primary, 'close')))
  const [url] = await once(createInterface(primary.stdout), 'line')
  /** Each on a connection of its own, so that the workers take turns. */
  const send = async (method, path, token?, body?) => {
    const sent = request(url + path, { method, agent: false, headers: { authorization: `Bearer ${token}` } })
    const [response] = await once(sent.end(body && JSON.stringify(body)), 'response')
    workers.add(response.headers['x-worker'])
    return response
  }
  const call = async (...given) => {
    const response = await send(...given)
    return [response.statusCode, await json(response)]
  }
  async function* dashboard(token) {
    const response = await send('GET', '/dashboard?project=p1', token)
    // Cutting the stream off is an error of the response, which comes after the loop has stopped listening.
    const lines = createInterface(response).on('error', () => {})
    try {
      for await (const line of lines) if (line) yield JSON.parse(line.slice('data: '.length))
    } finally {
      response.destroy()
    }
  }
  return { folder, workers, call, dashboard }
}

test('two workers keep emails unique and hidden, hold a limit, and feed dashboards', async () => {
  const { folder, workers, call, dashboard } = await start()
  const signUps = await Promise.all(
    [ANN, { ...ANN, email: 'ann@example.ORG' }].map((each) => call('POST', '/users', '', each)),
  )
  expect(signUps.map(([status]) => status).sort()).toEqual([200, 409])
  expect((await call('POST', '/sessions', '', { ...ANN, password: 'wrong' }))[0]).toBe(401)
  const [, token] = await call('POST', '/sessions', '', { ...ANN, email: 'ANN@EXAMPLE.ORG' })

  const boards = [dashboard(token), dashboard(token)]
  for (const board of boards) expect((await board.next()).value).toEqual({ count: 0, sums: { points: 0 } })
  const issue = { project: 'p1', status: 'open', points: 0.1, assignee: ANN.email }
  const saves = await Promise.all(Array.from({ length: 8 }, (_, id) => call('PUT', `/issues/${id}`, token, issue)))
  expect(saves.map(([status]) => status).sort()).toEqual([200, 200, 200, 409, 409, 409, 409, 409])
  for (const board of boards) {
    let last
    for await (last of board) if (last.count === 3) break
    expect(last).toEqual({ count: 3, sums: { points: 0.3 } })
  }
  expect((await call('GET', '/issues?project=p1', token))[1]).toHaveLength(3)
  expect((await call('PUT', '/issues/9', token, { ...issue, points: '3' }))[0]).toBe(400)

  const stored = readdirSync(`${folder}/data`, { withFileTypes: true }).filter((each) => each.isFile())
  const all = stored.map(({ name }) => readFileSync(`${folder}/data/${name}`, 'latin1')).join()
  expect([workers.size, all.includes('/issues/'), /example/i.test(all)]).toEqual([2, true, false])
})

test('a dashboard ends when its session expires', async () => {
  const { call, dashboard } = await start('3000')
  const [, token] = await call('POST', '/users', '', ANN)
  const events = []
  for await (const event of dashboard(token)) events.push(event)
  expect([events.length, (await call('GET', '/issues', token))[0]]).toEqual([1, 401])
})
