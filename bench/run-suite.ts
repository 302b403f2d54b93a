import type { Figure } from './harness.js'

const suite = (await import(`./suites/${process.argv[2]}.js`)) as { run(): Promise<Figure[]> }
const figures = await suite.run()
if (process.send) process.send(figures, () => process.disconnect())
else console.table(figures)
