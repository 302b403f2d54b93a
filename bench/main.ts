import type { Figure } from './harness.js'

for (const name of process.argv.slice(2)) {
  const suite = (await import(`./suites/${name}.js`)) as { run(): Promise<Figure[]> }
  console.table(await suite.run())
}
