import { UnsupportedError } from '#core'
import loaders from './require-addon.cjs'

/** Ends the message for a native addon, or one of our own files, that cannot be loaded. */
export const IF_BUNDLED =
  'If the app was bundled, or built by a framework, the likely cause is that the build left a file out: see docs/frameworks.md.'

/** One of the native addons that cairnstore depends on. If it cannot be loaded, the error names the likely cause. */
export function loadAddon(
  name: '@node-rs/crc32',
): Record<'crc32' | 'crc32c', (input: Uint8Array | string, seed?: number) => number>
export function loadAddon(name: 'classic-level' | 'koffi'): unknown
export function loadAddon(name: keyof typeof loaders): unknown {
  try {
    return loaders[name]()
  } catch (cause) {
    throw new UnsupportedError(
      `The addon ${name} cannot be loaded on ${process.platform}-${process.arch}. ${IF_BUNDLED}`,
      { cause },
    )
  }
}
