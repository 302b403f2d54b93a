// Opens a store as one contender, and answers each kind of work that its parent names with its rate.

import { steadyRate } from '../engines/workloads.js'
import { CONTENDERS, type ContenderName } from './contenders.js'
import { type Work, stepsOn } from './workloads.js'

const [name, folder = ''] = process.argv.slice(2)
const store = await CONTENDERS[name as ContenderName](folder)
const steps = await stepsOn(store)

process.on('message', (work: Work) => void steadyRate(...steps[work]).then((rate) => process.send?.(rate)))
process.once('disconnect', () => void store.close())
process.send?.('ready')
