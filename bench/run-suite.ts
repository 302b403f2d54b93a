import { answer } from './child-process.js'
import type { Figure } from './harness.js'

const suite = (await import(`./suites/${process.argv[2]}.js`)) as { run(): Promise<Figure[]> }
answer(await suite.run())
