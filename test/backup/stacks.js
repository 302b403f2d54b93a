// Stacks that a test and its child process both build.

import { join } from 'node:path'
import { ChecksumDatastore, ExpiringDatastore, MirrorDatastore, MountDatastore, NamespaceDatastore } from 'cairnstore'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { JournalDatastore } from 'cairnstore/journal'
import { LevelDatastore } from 'cairnstore/level'

const level = (folder, name = 'level') => new LevelDatastore(join(folder, name))

export const STACKS = {
  level,
  'mounts with no root': (folder) =>
    new MountDatastore({ '/a': new FlatfsDatastore(join(folder, 'flatfs')), '/b': level(folder) }),
  'wrappers that change keys and values': (folder) =>
    new ExpiringDatastore(new NamespaceDatastore(new ChecksumDatastore(level(folder)), '/app')),
  'a mirror': (folder) => new MirrorDatastore([level(folder, 'one'), level(folder, 'two')]),
  'a journal': (folder) => new JournalDatastore(level(folder)),
}
