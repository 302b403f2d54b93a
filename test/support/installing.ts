import { execFile } from 'node:child_process'
import { cpSync, existsSync, readFileSync, readdirSync, writeFileSync } from 'node:fs'
import { delimiter, dirname, join } from 'node:path'
import { promisify } from 'node:util'
import { root } from './docs.js'
import { tempFolder } from './folders.js'

export const manifest = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'))

export const node22 = process.env.CAIRNSTORE_NODE22 ?? process.execPath
export const node24 = process.env.CAIRNSTORE_NODE24 ?? process.execPath

// `npm run` tells its children where this project is, and the installs must not hear of it.
// Nor may they need a compiler.
export const env = Object.fromEntries(
  Object.entries({ ...process.env, CC: 'false', CXX: 'false' }).filter(
    ([name]) => !/^npm_(config_(local_)?prefix|package_|lifecycle_)/.test(name),
  ),
)

/** With that Node first on the PATH, where `npm` and the commands of packages find it. */
export const envOf = (node) => ({ ...env, PATH: [dirname(node), env.PATH].join(delimiter) })

export const run = (cwd, program, ...args) => runWith(env, cwd, program, ...args)

export async function runWith(env, cwd, program, ...args) {
  const { stdout } = await promisify(execFile)(program, args, { cwd, env, maxBuffer: 2 ** 26 }).catch((error) => {
    throw new Error(`${program} ${args.join(' ')} failed:\n${error.stdout}${error.stderr}`)
  })
  return stdout
}

// Not `--prefer-offline`: a package's cached list of versions may lack the one that a newer package asks for.
export const install = (app, ...packages) => run(app, 'npm', 'install', '--no-audit', '--no-fund', ...packages)

/** The project's files in a folder of their own, so that nothing is built under the feet of other tests. */
export async function copyOfProject() {
  const copy = tempFolder()
  const names = await run(root, 'git', 'ls-files', '-z', '--cached', '--others', '--exclude-standard')
  for (const name of names.split('\0')) {
    if (name && existsSync(join(root, name))) cpSync(join(root, name), join(copy, name))
  }
  return copy
}

export async function tarball() {
  const copy = await copyOfProject()
  for (const entry of readdirSync(join(root, 'packages'), { withFileTypes: true })) {
    const dist = join('packages', entry.name, 'dist')
    if (entry.isDirectory()) cpSync(join(root, dist), join(copy, dist), { recursive: true })
  }
  // The build is there already. The install from git is what tests `prepare`.
  await run(copy, process.execPath, 'scripts/relative-types.js')
  writeFileSync(join(copy, 'package.json'), JSON.stringify({ ...manifest, scripts: {} }))
  return join(copy, (await run(copy, 'npm', 'pack', '--silent')).trim())
}
