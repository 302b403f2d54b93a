import { readFileSync, readdirSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { ESLint } from 'eslint'
import ts from 'typescript-eslint'
import { expect, test } from 'vitest'
import { root } from './support/docs.js'

const linter = new ESLint({ cwd: root, overrideConfig: ts.configs.disableTypeChecked })

async function isRefused(file, specifier) {
  const [{ messages }] = await linter.lintText(`export type { A } from '${specifier}'\n`, {
    filePath: `packages/${file}`,
  })
  expect(messages.filter(({ fatal }) => fatal)).toEqual([])
  return messages.some(({ ruleId }) => ruleId === 'no-restricted-imports')
}

test.each([
  ['core/src/contract/a.ts', '../runtime/calls.js', '../async/abort.js'],
  ['core/src/runtime/lock/a.ts', '../../base/drive.js', '../../contract/keys.js'],
  ['core/src/runtime/a.ts', '../kit.js', './stack/member.js'],
  ['core/src/base/a.ts', '../operations/unfinished-restores.js', '../runtime/calls.js'],
  ['core/src/operations/jobs/a.ts', '../../wrappers/retry-datastore.js', '../../base/drive.js'],
  ['core/src/operations/a.ts', 'node:fs', 'p-queue'],
  ['core/src/wrappers/a.ts', '../base/drive.js', '../kit.js'],
  ['core/src/wrappers/a.ts', './cache/beneath.js', '../framework.js'],
  ['core/src/wrappers/cache/a.ts', '../../runtime/stack/member.js', '../../kit.js'],
  ['core/src/wrappers/cache/a.ts', '../expiring/format.js', './beneath.js'],
  ['core/src/wrappers/cache/a.ts', '#platform', '../../framework.js'],
  ['level/src/engine/a.ts', '#core/internal', '#kit'],
  ['backup/src/a.ts', '../../core/src/runtime/calls.js', '#level'],
  ['journal/src/a.ts', '@cairnstore/core/internal', '#core'],
  ['testing/src/faults/faulty-datastore.ts', '#core/internal', '#kit'],
  ['config/src/a.ts', '../../core/src/runtime/calls.js', '#core/internal'],
])('in %s the linter refuses %s, and allows %s', async (file, refused, allowed) => {
  expect([await isRefused(file, refused), await isRefused(file, allowed)]).toEqual([true, false])
})

const sourcesOf = (name) =>
  readdirSync(join(root, 'packages', name, 'src'), { recursive: true })
    .filter((file) => file.endsWith('.ts'))
    .map((file) => join(root, 'packages', name, 'src', file))

test('no file of core is in an import circle, be it of types', () => {
  const importsOf = (file) =>
    Array.from(readFileSync(file, 'utf8').matchAll(/from '(\..*)\.js'/g), ([, path]) =>
      join(dirname(file), `${path}.ts`),
    )
  const imports = new Map(sourcesOf('core').map((file) => [file, importsOf(file)]))
  const inCircle = [...imports].filter(([file, direct]) => {
    const reached = new Set(direct)
    for (const each of reached) for (const next of imports.get(each)) reached.add(next)
    return reached.has(file)
  })
  expect(inCircle.map(([file]) => file)).toEqual([])
})
