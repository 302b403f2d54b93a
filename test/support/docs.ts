import { execFile } from 'node:child_process'
import { chmodSync, mkdirSync, mkdtempSync, readFileSync, readdirSync, symlinkSync, writeFileSync } from 'node:fs'
import { createRequire } from 'node:module'
import { delimiter, dirname, join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { expect } from 'vitest'
import { tempFolder } from './folders.js'

export const root = fileURLToPath(new URL('../..', import.meta.url))

/** The README, and then the rest of the manual. */
export const PAGES = [
  'README.md',
  ...readdirSync(join(root, 'docs'), { recursive: true })
    .filter((name) => name.endsWith('.md'))
    .map((name) => `docs/${name}`),
]

const run = promisify(execFile)
/** On demand, since it is slow to load and most files want only `root`. */
const loadTypeScript = () => createRequire(import.meta.url)('typescript')

/** The fenced blocks of a page, such as `docs/limits.md`. */
export function blocksOf(page) {
  const markdown = readFileSync(join(root, page), 'utf8')
  return [...markdown.matchAll(/^```(\S*) *(.*)\n([^]*?)^```$/gm)].map((match) => ({
    language: match[1],
    flags: match[2].split(' '),
    code: match[3],
    line: markdown.slice(0, match.index).split('\n').length,
  }))
}

/** An empty folder from which the built package, its command and its dependencies can be found. */
function createProject() {
  const outer = tempFolder()
  const project = join(outer, 'project')
  const folder = join(project, 'work')
  const bin = join(outer, 'bin')
  for (const each of [folder, bin, join(project, 'node_modules')]) mkdirSync(each, { recursive: true })
  symlinkSync(join(root, 'node_modules'), join(outer, 'node_modules'))
  symlinkSync(root, join(project, 'node_modules/cairnstore'))
  writeFileSync(join(project, 'package.json'), '{ "type": "module" }')
  const main = join(root, 'packages/cli/dist/main.js')
  writeFileSync(join(bin, 'cairnstore'), `#!/bin/sh\nexec "${process.execPath}" "${main}" "$@"\n`)
  chmodSync(join(bin, 'cairnstore'), 0o755)
  return { project, folder, bin }
}

/** The type errors in the programs of these pages. */
export function typeErrorsIn(pages) {
  const programs = pages.flatMap((page) =>
    blocksOf(page)
      .filter(({ language }) => language === 'ts')
      .map(({ code, line }) => [`${page.replaceAll('/', '-')}-${line}.ts`, '\n'.repeat(line) + code]),
  )
  return typeErrorsOf(Object.fromEntries(programs))
}

/** The type errors in these programs, each under the name of its file. */
export function typeErrorsOf(programs) {
  const ts = loadTypeScript()
  const compilerOptions = {
    strict: true,
    skipLibCheck: true,
    noEmit: true,
    target: ts.ScriptTarget.ES2022,
    module: ts.ModuleKind.NodeNext,
    types: ['node'],
    typeRoots: [join(root, 'node_modules/@types')],
  }
  const { project } = createProject()
  const files = Object.entries(programs).map(([name, code]) => {
    writeFileSync(join(project, name), code)
    return join(project, name)
  })
  const host = { getCurrentDirectory: () => project, getCanonicalFileName: (name) => name, getNewLine: () => '\n' }
  return ts.formatDiagnostics(ts.getPreEmitDiagnostics(ts.createProgram(files, compilerOptions)), host)
}

/**
 * Runs a page's blocks in order, in one empty folder. Each `// => text` in a program must be a line that it prints.
 * Blocks marked `integration` need a server, and run only on request. Those marked `clone` are run by `.ci/run`.
 * With `app`, they run in that project, on the package that is installed there.
 */
export async function runExamples(page, { integration = false, env = {}, app = undefined } = {}) {
  const { project, folder, bin } = app
    ? { project: app, folder: mkdtempSync(join(app, 'work-')), bin: join(app, 'node_modules/.bin') }
    : createProject()
  const merged = { ...process.env, NO_COLOR: '1', FORCE_COLOR: undefined, ...env }
  const options = {
    cwd: folder,
    env: { ...merged, PATH: [bin, join(root, 'node_modules/.bin'), merged.PATH].join(delimiter) },
  }

  for (const { language, flags, code, line } of blocksOf(page)) {
    if (flags.includes('clone') || (flags.includes('integration') && !integration)) continue
    const file = flags.find((flag) => flag.startsWith('file='))?.slice('file='.length)
    const where = `${page}:${line}`
    const fail = (error) => expect.fail(`${where} failed:\n${error.stdout}${error.stderr}`)
    if (file) {
      mkdirSync(dirname(join(folder, file)), { recursive: true })
      writeFileSync(join(folder, file), code)
    } else if (language === 'sh') {
      await run('bash', ['-e', '-o', 'pipefail', '-c', code], options).catch(fail)
    } else if (language === 'ts') {
      const ts = loadTypeScript()
      const program = join(project, `line-${line}.js`)
      writeFileSync(program, ts.transpile(code, { target: ts.ScriptTarget.ES2022, module: ts.ModuleKind.ESNext }))
      const { stdout } = await run(process.execPath, [program], options).catch(fail)
      const printed = stdout.split('\n').map((each) => each.trim())
      for (const [, promised] of code.matchAll(/\/\/ => (.*)$/gm)) {
        expect(printed, where).toContain(promised)
        printed.splice(0, printed.indexOf(promised) + 1)
      }
    } else {
      expect(language, `${where} is a block that nothing runs`).toBe('text')
    }
  }
}
