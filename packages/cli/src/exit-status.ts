/** Damage was found, or the work failed in whole or in part. */
export const FAILURE = 1

/** The command line, or the spec or folder that it names, is not what the verb takes. */
export const USAGE = 2
