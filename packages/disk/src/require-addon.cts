// In CommonJS, a failure to load can be caught without an await, and bundlers and file tracers still see each name.
/* eslint-disable @typescript-eslint/no-require-imports */

const os = require('node:os') as typeof import('node:os')

export = {
  '@node-rs/crc32': (): unknown => require('@node-rs/crc32'),
  'classic-level': (): unknown => require('classic-level'),
  koffi: (): unknown => require('koffi'),

  /**
   * Never called. Next.js and Nitro copy only the files that they see named in the code, and koffi and lmdb work out
   * the names of their binaries as they run. A name that is not installed is passed over.
   */
  binaries: (): string[] => [
    require.resolve(`@koromix/koffi-${os.platform()}-${os.arch()}/${os.platform()}_${os.arch()}/koffi.node`),
    require.resolve(`@koromix/koffi-${os.platform()}-${os.arch()}/musl_${os.arch()}/koffi.node`),
    require.resolve(`@lmdb/lmdb-${os.platform()}-${os.arch()}`),
    require.resolve(`@lmdb/lmdb-${os.platform()}-${os.arch()}/node.napi.node`),
    require.resolve(`@lmdb/lmdb-${os.platform()}-${os.arch()}/node.napi.glibc.node`),
    require.resolve(`@lmdb/lmdb-${os.platform()}-${os.arch()}/node.napi.musl.node`),
  ],
}
