import { defineNitroPlugin } from 'nitropack/runtime'

// Nitro reloads by ending its worker thread, so the next thread can have the store only if this one closes it.
export default defineNitroPlugin(({ hooks }) => hooks.hook('close', async () => (await globalThis.cairnstore)?.close()))
