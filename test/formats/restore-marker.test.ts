import { readFileSync } from 'node:fs'
import { expect, test } from 'vitest'
import { NamespaceDatastore } from 'cairnstore'
import { restore } from 'cairnstore/backup'
import { backupOf, code, filled, streamOf } from '../../packages/backup/test/support.js'
import { contents } from '../support/values.js'

test('the sample marker stands for an unfinished restore into one namespace', async () => {
  const store = await filled({ '/tenants/a/half': '', '/tenants/b/k': 'v' })
  await store.put('/.cairnstore/restoring', readFileSync(new URL('samples/restore-marker/v1.marker', import.meta.url)))
  const [marked, whole] = ['/tenants/a', '/tenants/b'].map((prefix) => new NamespaceDatastore(store, prefix))
  await expect(backupOf(marked)).rejects.toMatchObject(code('ERR_CORRUPT', '"/tenants/a"'))
  await restore(streamOf(await backupOf(whole)), marked)
  expect(await contents(store)).toEqual({ '/tenants/a/k': 'v', '/tenants/b/k': 'v' })
})
