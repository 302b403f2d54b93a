import { createReadStream } from 'node:fs'
import { buffer } from 'node:stream/consumers'
import { type Node, parseTree, printParseErrorCode, visit } from 'jsonc-parser'
import { InvalidArgumentError, LimitError } from '#core'
import { MAX_STACK_DEPTH } from '#core/internal'

const MAX_SPEC_BYTES = 1024 * 1024
/** A store takes at most two levels of JSON, so this only stops what would overflow the parser's stack. */
const MAX_NESTING = 4 * MAX_STACK_DEPTH
const LENIENT = { allowTrailingComma: true }
/** For the errors whose names do not say what is wrong. */
const WORDING: Record<string, string> = {
  InvalidSymbol: 'this is neither text in straight double quotes ("), a finite number, true, false nor null',
  ValueExpected: 'a value is missing, or the file is empty or cut short',
  InvalidEscapeCharacter: 'a backslash must be doubled, or in a path be written as /',
  InvalidUnicode: 'a backslash must be doubled, or in a path be written as /',
}

/** A JSON file that describes a stack. Its messages give places, never the text there, which may be secret. */
export class SpecFile {
  readonly path: string
  readonly root: Node
  readonly text: string

  static async read(path: string): Promise<SpecFile> {
    const bytes = await buffer(createReadStream(path, { end: MAX_SPEC_BYTES }))
    if (bytes.length > MAX_SPEC_BYTES) throw new LimitError(`${path} is over the limit of 1 MiB for a spec.`)
    let text: string
    try {
      text = new TextDecoder('utf-8', { fatal: true }).decode(bytes)
    } catch (cause) {
      throw new InvalidArgumentError(`${path} is not UTF-8 text. Save it again as UTF-8.`, { cause })
    }
    return new SpecFile(path, text)
  }

  constructor(path: string, text: string) {
    this.path = path
    this.text = text
    this.#checkSyntax()
    this.root = parseTree(text, [], LENIENT) as Node
  }

  /** Such as `repo/cairnstore.json:3:14`. */
  placeOf(offset: number): string {
    const lines = this.text.slice(0, offset).split(/\r\n?|\n/)
    return `${this.path}:${lines.length}:${(lines.at(-1) ?? '').length + 1}`
  }

  #checkSyntax(): void {
    let depth = 0
    const enter = (offset: number): void => {
      if (++depth <= MAX_NESTING) return
      throw new LimitError(
        `${this.placeOf(offset)}: nested too deeply. A stack may be at most ${MAX_STACK_DEPTH} stores deep.`,
      )
    }
    const leave = (): void => void depth--
    const onError = (code: number, offset: number): never => {
      const name = printParseErrorCode(code)
      const problem = WORDING[name] ?? name.replace(/\B[A-Z]/g, ' $&').toLowerCase()
      throw new InvalidArgumentError(`${this.placeOf(offset)}: not valid JSON: ${problem}.`)
    }
    const visitor = { onObjectBegin: enter, onArrayBegin: enter, onObjectEnd: leave, onArrayEnd: leave, onError }
    visit(this.text, visitor, LENIENT)
  }
}
