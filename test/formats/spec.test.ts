import { fileURLToPath } from 'node:url'
import { findCapability } from 'cairnstore'
import { expect, onTestFinished, test, vi } from 'vitest'
import { findStack } from '../../packages/config/src/find-stack.js'

test('a version 1 spec with every type and field is read whole', async () => {
  vi.stubEnv('SAMPLE_URL', 'postgres://127.0.0.1:1/sample')
  vi.stubEnv('SAMPLE_KEY', 'dummy')
  onTestFinished(() => void vi.unstubAllEnvs())

  // The stack is built and never opened, so it needs no server and changes nothing.
  const { store } = await findStack(fileURLToPath(new URL('samples/spec', import.meta.url)))
  expect(findCapability(store, (each) => !each.children).map(({ path }) => path)).toEqual([
    'measure > mount[/blocks] > content-addressed > flatfs',
    'measure > mount[/logins] > cache > expiring > memory',
    'measure > mount[/chain] > journal > level',
    'measure > mount[/] > mirror[0] > checksum > level',
    'measure > mount[/] > mirror[1] > checksum > level',
    'measure > mount[/records] > readonly > namespace[/app] > postgres',
    'measure > mount[/objects] > retry > s3',
  ])
})
