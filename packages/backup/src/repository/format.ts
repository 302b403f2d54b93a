// A repository's keys and records. Every time is in milliseconds since 1970.
//
//   /repository                         The version, and the store that it belongs to
//   /follower                           Who is shipping changes, and in which run
//   /catalog/backups/<id>               A full backup. It is written after its pieces, and deleted before them.
//   /catalog/runs/<run>                 How far an unbroken run of shipments had come, a few seconds ago
//   /catalog/pins/<id>                  What some process is writing or reading, so that `keep` spares it
//   /backups/<id>/<n>                   A piece of a backup
//   /backups/<id>/cairnstore.json       Its spec, as plain text
//   /changes/<run>/<number>             A shipment, with its last bytes
//   /changes/<run>/<number>-<id>/<n>    A piece of a large shipment

import { randomBytes } from 'node:crypto'

export const VERSION = 1

export const ROOT_KEY = '/repository'
export const LEASE_KEY = '/follower'
export const CATALOG = '/catalog'
export const BACKUP_RECORDS = `${CATALOG}/backups`
export const RUN_RECORDS = `${CATALOG}/runs`
export const PINS = `${CATALOG}/pins`
export const BACKUPS = '/backups'
export const CHANGES = '/changes'

export interface Root {
  version: number
  store: string
  /** The stores that it belonged to before. */
  retired: string[]
}

export interface Lease {
  store: string
  run?: string | undefined
  /** Tells this follower from any other. */
  id: string
  host: string
  pid: number
  /** 0 once it has stopped. */
  until: number
}

/** Where the changes after a backup are. */
export interface Link {
  run: string
  /** The backup holds all that the shipments up to this number do. */
  after: number
  /** The position of the journal's head in the backup. */
  position: number
  /** Where the journal's keys show. */
  prefix: string
}

export interface BackupRecord {
  id: string
  time: number
  entries: number
  bytes: number
  pieces: number
  /** The SHA-256 of its spec, if it has one. */
  spec?: string | undefined
  changes?: Link | undefined
}

export interface RunRecord {
  /** The number of its last shipment. They count from 1. */
  last: number
  /** The journal's token after that shipment. It is unknown if that is damaged. */
  token: string | undefined
  /** Every write up to this time is in those shipments. */
  time: number
  /** The id of the newest backup that is linked to it. */
  backup?: string | undefined
}

export interface ShipmentRecord {
  /** The journal's tokens before and after it. */
  from: string
  token: string
  /** Every write up to this time is in it, or in an earlier one. */
  time: number
  /** The id and the number of the pieces that come before the record's own bytes. */
  id?: string | undefined
  pieces: number
}

/** What one backup needs of the repository. */
export interface Need {
  id: string
  changes?: Pick<Link, 'run' | 'after'> | undefined
}

export interface PinRecord extends Need {
  until: number
}

export function randomId(): string {
  return randomBytes(8).toString('hex')
}

/** Such as `20270131-140400-9f2c4e1a`, in UTC. */
export function timedId(): string {
  const time = new Date().toISOString().slice(0, 19).replace(/[-:]/g, '').replace('T', '-')
  return `${time}-${randomId().slice(8)}`
}

export function specKey(backup: string): string {
  return `${BACKUPS}/${backup}/cairnstore.json`
}

export function shipmentKey(run: string, number: number): string {
  return `${CHANGES}/${run}/${String(number).padStart(10, '0')}`
}

export function pieceKey(prefix: string, index: number): string {
  return `${prefix}/${String(index).padStart(6, '0')}`
}

/** The two parts of a journal's token that tell which writes lie before it. */
export function readToken(token: string): { history: string; position: number } {
  const [, history = '', position] = token.split('-')
  return { history, position: Number(position) }
}
