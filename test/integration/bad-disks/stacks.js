import { createHash } from 'node:crypto'

const at = (type, path = 'data') => ({ type, path })
const checked = (child) => ({ type: 'checksum', child })
const mount = {
  type: 'mount',
  mounts: [
    { mountpoint: '/', ...at('level') },
    { mountpoint: '/blocks', ...at('flatfs', 'blocks') },
  ],
}

/** `deletesAtZero`: keys beneath /blocks can be deleted with no byte left on the disk. */
export const STACKS = {
  level: { store: at('level') },
  flatfs: { store: at('flatfs'), deletesAtZero: true },
  sqlite: { store: at('sqlite') },
  lmdb: { store: at('lmdb') },
  mount: { store: { type: 'measure', child: mount }, deletesAtZero: true },
  'shared mount': { store: mount, shared: true, deletesAtZero: true },
  mirror: {
    store: { type: 'mirror', children: ['a', 'b'].map((path) => checked(at('flatfs', path))) },
    deletesAtZero: true,
  },
  journal: { store: { type: 'journal', keepBytes: 0, child: at('level') } },
}

export const keyOf = (index) => `${index % 2 ? '/blocks' : '/notes'}/K${String(index).padStart(6, '0')}`

/** Bytes that do not compress, from 100 to 40,000 of them. */
export const valueOf = (index) =>
  createHash('shake256', { outputLength: [100, 3000, 9000, 40_000, 1000][index % 5] })
    .update(String(index))
    .digest()
