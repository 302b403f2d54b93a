import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import ts from 'typescript'
import { expect, test } from 'vitest'
import { root } from './support/docs.js'

const { exports } = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'))
const entries = Object.entries(exports)
  .flatMap(([path, target]) => {
    const name = path.replace('.', 'cairnstore')
    return typeof target === 'string'
      ? [[name, target]]
      : [
          [name, target.default],
          [`${name} (in a browser)`, target.browser],
        ]
  })
  .filter(([, file]) => file.endsWith('.js'))
  .map(([name, file]) => [name, join(root, file.replace(/\.js$/, '.d.ts'))])

const isPublic = (member) =>
  !(member.name && ts.isPrivateIdentifier(member.name)) &&
  !ts.getJSDocTags(member).some((tag) => tag.tagName.text === 'internal')

function print(node) {
  const { modifiers, name, typeParameters, heritageClauses, members } = node
  const shown = ts.isClassDeclaration(node)
    ? ts.factory.updateClassDeclaration(
        node,
        modifiers,
        name,
        typeParameters,
        heritageClauses,
        members.filter(isPublic),
      )
    : node
  const text = ts
    .createPrinter({ removeComments: true })
    .printNode(ts.EmitHint.Unspecified, shown, node.getSourceFile())
  return ts.isVariableDeclaration(node) ? `const ${text};` : text.replace(/^export (declare )?/, '')
}

// Whatever is listed there is a promise to users. After a deliberate change, run `npm test -- --update`.
test('the public API is the one in docs/api.txt', async () => {
  const program = ts.createProgram(
    entries.map(([, file]) => file),
    { module: ts.ModuleKind.NodeNext, types: [] },
  )
  const checker = program.getTypeChecker()
  const printed = new Set()
  const sections = entries.map(([name, file]) => {
    const symbols = checker.getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(file)))
    const declarations = symbols
      .toSorted((a, b) => (a.name < b.name ? -1 : 1))
      .map((symbol) => {
        const target = symbol.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol
        if (printed.has(target)) return `// ${symbol.name}, as above`
        printed.add(target)
        return target.declarations.map(print).join('\n')
      })
    return `//// ${name}\n\n${declarations.join('\n')}\n`
  })
  await expect(sections.join('\n')).toMatchFileSnapshot('../docs/api.txt')
})
