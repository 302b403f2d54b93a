import { existsSync, readFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { PAGES, blocksOf, root, runExamples } from './support/docs.js'

const read = (path) => readFileSync(join(root, path), 'utf8')

describe('README.md', () => {
  test('runs as it says', () => runExamples('README.md'))
})

test('every link leads somewhere, and the README lists every guide, which links to its reference', () => {
  for (const page of PAGES) {
    for (const [, target, anchor] of read(page).matchAll(/\]\((?!https?:)([^)#]*)#?([^)]*)\)/g)) {
      const path = target ? join(dirname(page), target) : page
      expect(existsSync(join(root, path)), `${page} links to ${target}`).toBe(true)
      if (!anchor) continue
      const headings = [...read(path).matchAll(/^#+ (.*)$/gm)]
      const anchors = headings.map(([, title]) =>
        title
          .toLowerCase()
          .replace(/[^\w -]/g, '')
          .replaceAll(' ', '-'),
      )
      expect(anchors, `${page} links to ${target}#${anchor}`).toContain(anchor)
    }
  }
  for (const page of PAGES.slice(1)) {
    const [, name] = page.split('/reference/')
    expect(read(name ? `docs/${name}` : 'README.md')).toContain(name ? `(reference/${name}` : `(${page})`)
  }
})

test('CI runs the commands that the README gives for a fresh clone', () => {
  const blocks = blocksOf('README.md').filter(({ flags }) => flags.includes('clone'))
  const commands = blocks.flatMap(({ code }) =>
    code
      .replace(/ *#.*/g, '')
      .trim()
      .split(/\n| && /),
  )
  expect(commands).toContain('npm test')
  for (const command of commands) expect(read('.ci/run').split('\n')).toContain(command)
})
