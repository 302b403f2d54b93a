/** Damage was found, or the work failed in whole or in part. */
export const FAILURE = 1

/** The command line, or the spec or folder that it names, is not what the verb takes. */
export const USAGE = 2

/** The key or blob that was asked for is not there. */
export const ABSENT = 3

/** Another process has the store, so trying again later may work. */
export const IN_USE = 4
