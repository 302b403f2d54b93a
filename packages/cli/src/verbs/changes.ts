import prettyBytes from 'pretty-bytes'
import type { Change, Message } from '#journal'
import { messageLines } from '#replica/wire'
import { type SourceOptions, withChangeSource } from '../change-source.js'
import type { Invocation } from '../invocation.js'
import { harmless, showKey } from '../terminal/harmless.js'

/** `cairnstore changes` */
export async function changes(
  run: Invocation,
  options: SourceOptions & { from?: string; prefix?: string; live?: boolean },
  where: string,
): Promise<void> {
  const { from, prefix, live = false } = options
  run.endless = live
  await withChangeSource(run, where, options, async (source) => {
    for await (const message of source.changes({ from, prefix, live, signal: run.signal })) {
      for (const text of run.json ? messageLines(message) : [showMessage(message)]) await run.write(harmless(text))
    }
  })
}

function showMessage(message: Message): string {
  if (message.kind === 'checkpoint') return `${message.cursor.watermark} checkpoint ${message.cursor.token}\n`
  const rewind = message.kind === 'rewind' ? `${message.backTo.watermark} rewind ${message.backTo.token}\n` : ''
  return rewind + message.changes.map(showChange).join('')
}

function showChange({ watermark, key, value, expiresAt }: Change): string {
  const until = expiresAt === undefined ? '' : `, until ${new Date(expiresAt).toJSON() ?? expiresAt}`
  return `${watermark} ${value ? `put ${showKey(key)} (${prettyBytes(value.length)}${until})` : `delete ${showKey(key)}`}\n`
}
