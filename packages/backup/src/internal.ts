// What `migrateStore` shares with this package. The installed package does not export it.

export { type Transfer, prepareTransfer } from './transfer.js'
