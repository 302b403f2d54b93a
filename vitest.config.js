import { readFileSync } from 'node:fs'
import { fileURLToPath } from 'node:url'
import { defineConfig } from 'vitest/config'

const manifest = JSON.parse(readFileSync(new URL('package.json', import.meta.url), 'utf8'))

// Tests import the sources under the names that users and packages do. Child processes get the build.
const alias = Object.entries({ ...manifest.exports, ...manifest.imports }).map(([name, target]) => ({
  find: new RegExp(`^${name.replace(/^\./, 'cairnstore')}$`),
  replacement: fileURLToPath(
    new URL((target.default ?? target).replace('/dist/', '/src/').replace(/\.js$/, '.ts'), import.meta.url),
  ),
}))

export default defineConfig({
  resolve: { alias },
  test: {
    // A limit for hangs, not a measure of speed.
    testTimeout: 120_000,
    hookTimeout: 120_000,
    maxWorkers: '100%',
    projects: [
      {
        extends: true,
        test: {
          name: 'unit',
          include: ['packages/*/test/**/*.test.ts', 'test/**/*.test.ts'],
          exclude: ['test/integration/**'],
        },
      },
      {
        extends: true,
        test: { name: 'integration', include: ['test/integration/**/*.test.ts'], exclude: ['**/node_modules/**'] },
      },
    ],
  },
})
