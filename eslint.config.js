import js from '@eslint/js'
import { defineConfig } from 'eslint/config'
import globals from 'globals'
import ts from 'typescript-eslint'

const LAYERS = ['platform', 'async', 'contract', 'runtime', 'base', 'operations']
const IN_BROWSERS = { group: ['node:*'], message: 'Core runs in browsers too.' }
const OTHER_PACKAGE = '^@cairnstore/|/(src|dist)/'

const onlyPublic = (regex) => ({
  regex,
  message: 'Import what an outsider can. If that lacks something, add it to the kit.',
})
const restrict = (folders, ...patterns) => ({
  files: folders.map((folder) => [folder, '**/*.ts']),
  rules: { 'no-restricted-imports': ['error', { patterns }] },
})

export default defineConfig(
  { ignores: ['**/dist', '**/.next', '**/.nitro', '**/.output', 'api-docs', '.tools'] },
  js.configs.recommended,
  ts.configs.recommended,
  { languageOptions: { globals: { ...globals.node, ...globals.browser } } },
  {
    files: ['packages/*/src/**/*.ts', 'examples/*.ts', 'bench/**/*.ts'],
    extends: [ts.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname } },
    rules: {
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      '@typescript-eslint/no-non-null-assertion': 'error',
      // An abort rejects with the signal's reason, whatever that is.
      '@typescript-eslint/prefer-promise-reject-errors': 'off',
      '@typescript-eslint/only-throw-error': ['error', { allowThrowingAny: true, allowThrowingUnknown: true }],
      // `async` is also how a method turns a throw into a rejection.
      '@typescript-eslint/require-await': 'off',
    },
  },
  {
    files: ['packages/{core,mirror}/src/**/*.ts'],
    ignores: ['packages/core/src/platform/node.ts'],
    rules: { 'no-restricted-globals': ['error', 'Buffer', 'process', 'setImmediate'] },
  },
  restrict(['packages/core/src/**'], IN_BROWSERS),
  ...LAYERS.map((layer, index) =>
    restrict([`packages/core/src/${layer}/**`], IN_BROWSERS, {
      regex: `^(\\.\\./)+((${[...LAYERS.slice(index + 1), 'wrappers'].join('|')})/|(index|framework|kit|internal)\\.js$)`,
      message: `The layers run one way: ${LAYERS.join(', ')}, wrappers.`,
    }),
  ),
  restrict(['packages/core/src/platform/node.ts'], { regex: '^\\.', message: 'The platform lies beneath all layers.' }),
  restrict(['packages/core/src/wrappers/*'], IN_BROWSERS, onlyPublic('^(#|\\.(?!\\./(framework|kit)\\.js$))')),
  restrict(
    ['packages/core/src/wrappers/*/**'],
    IN_BROWSERS,
    onlyPublic('^(#|\\.\\./(?!\\.\\./(framework|kit)\\.js$))'),
  ),
  restrict(['packages/!(core)/src/**'], onlyPublic(`^#\\w+/|${OTHER_PACKAGE}`)),
  restrict(['packages/mirror/src/**'], IN_BROWSERS, onlyPublic(`^#\\w+/|${OTHER_PACKAGE}`)),
  // These are no stores, but for the wrappers among them.
  { ...restrict(['packages/{cli,config,testing}/src/**'], onlyPublic(OTHER_PACKAGE)), ignores: ['**/*-datastore.ts'] },
  {
    rules: {
      '@typescript-eslint/no-unused-vars': [
        'error',
        { argsIgnorePattern: '^_', varsIgnorePattern: '^_$', ignoreRestSiblings: true },
      ],
    },
  },
)
