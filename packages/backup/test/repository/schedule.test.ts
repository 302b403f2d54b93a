import { setTimeout as sleep } from 'node:timers/promises'
import { scheduleMaintenance } from 'cairnstore'
import { expect, test, vi } from 'vitest'
import { latch } from '../../../../test/support/values.js'
import { DAY, clockAt, holding, repositoryIn } from './support.js'

test('a schedule backs up when the newest backup is old enough, whenever it was started', async () => {
  const pass = clockAt()
  const { repository } = repositoryIn()
  const store = await holding({ '/a': '1' })
  const list = vi.spyOn(repository, 'list')
  const runs = []
  const run = async (until) => {
    list.mockClear()
    await using _ = scheduleMaintenance(store, { repository, backupEveryMs: DAY, onResult: (each) => runs.push(each) })
    while (!until()) await sleep(1)
  }
  await run(() => runs.length === 1)
  pass(DAY - 1)
  await run(() => list.mock.calls.length > 2)
  expect(runs).toHaveLength(1)
  pass(1)
  await run(() => runs.length === 2)
  expect([runs[1], (await repository.list()).backups.length]).toMatchObject([
    { job: 'backup', ok: true, report: { freedBytes: 0 } },
    2,
  ])
})

test('a repository that hangs holds up no job, and one that fails is reported', async () => {
  const { repository, disk } = repositoryIn()
  const store = await holding({ '/a': '1' })
  const [collected, failed] = [latch(), latch()]
  disk.before = () => collected.opened.then(() => disk.fail())
  scheduleMaintenance(store, {
    repository,
    backupEveryMs: DAY,
    gcEveryMs: 1,
    onResult: (run) => (run.job === 'gc' ? collected : failed).open(run),
  })
  expect(await failed.opened).toMatchObject({ job: 'backup', ok: false, error: { message: 'The disk is down.' } })
  await store.close()
})

test('backupEveryMs and repository go together', async () => {
  const store = await holding({ '/a': '1' })
  for (const options of [{ backupEveryMs: 1 }, { gcEveryMs: 1, repository: repositoryIn().repository }]) {
    expect(() => scheduleMaintenance(store, { ...options, onResult() {} })).toThrow('go together')
  }
})
