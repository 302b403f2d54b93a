// Spells `#core` and its like as relative paths in the built type declarations. With `--module commonjs`, TypeScript 5
// does not read the `imports` of package.json, and would take all that comes through them for `any`.

import { readFileSync, readdirSync, writeFileSync } from 'node:fs'
import { dirname, join, relative } from 'node:path'

const { imports } = JSON.parse(readFileSync('package.json', 'utf8'))

for (const name of readdirSync('packages', { recursive: true })) {
  if (!/^\w+[\\/]dist[\\/].*\.d\.ts$/.test(name)) continue
  const file = join('packages', name)
  const text = readFileSync(file, 'utf8')
  const rewritten = text.replace(/(?<=(?:from |import\()['"])#[\w/]+/g, (alias) => {
    const target = imports[alias].default ?? imports[alias]
    return `./${relative(dirname(file), target).replaceAll('\\', '/')}`
  })
  if (rewritten !== text) writeFileSync(file, rewritten)
}
