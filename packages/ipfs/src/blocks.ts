// The part of this package that needs none of the optional IPFS packages, for `openStore`.

export { ContentAddressedDatastore, type ContentAddressedOptions } from './content-addressed-datastore.js'
