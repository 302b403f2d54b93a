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
// Vite does not compile CommonJS.
const replacement = fileURLToPath(new URL('packages/disk/dist/require-addon.cjs', import.meta.url))
alias.push({ find: './require-addon.cjs', replacement })

// `npm test` is the quick run. A test belongs to the integration run if it is slow (seconds, where most take
// milliseconds), needs what `npm ci` does not install (a server, or SQLite on Node 20), or mocks a module.
const INTEGRATION = ['test/integration/**/*.test.ts', '{packages/*/test,test}/**/*.integration.test.ts']

const globalSetup = 'test/support/own-temporary-folder.ts'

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
          exclude: INTEGRATION,
          // A new process and new imports for each file would take as long as the tests do.
          isolate: false,
          globalSetup,
          setupFiles: ['test/support/shared-process.ts'],
        },
      },
      {
        extends: true,
        test: { name: 'integration', include: INTEGRATION, exclude: ['**/node_modules/**'], globalSetup },
      },
    ],
  },
})
