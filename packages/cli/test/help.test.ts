import { expect, test } from 'vitest'
import { program } from '../src/program.js'

const verbsOf = (command) => (command.commands.length > 0 ? command.commands.flatMap(verbsOf) : [command])

test.each(verbsOf(program()).map((verb, at) => [verb.name(), at]))(
  'the help of %s ends with examples that parse',
  async (_name, at) => {
    let help = ''
    const verb = verbsOf(program())[at]
    verb.configureOutput({ writeOut: (text) => (help += text) }).outputHelp()
    const examples = help.split('\nExamples:\n')[1].trimEnd().split('\n')
    for (const example of examples) {
      const [, line] = /^ {2}cairnstore (.*?)(?: > \S+)? +# \S/.exec(example)
      const root = program()
      let hasRun = false
      verbsOf(root)[at].action(() => void (hasRun = true))
      await root.parseAsync(line.split(' '), { from: 'user' })
      expect(hasRun, example).toBe(true)
    }
  },
)
