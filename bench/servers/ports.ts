import { randomInt } from 'node:crypto'
import { createSocket } from 'node:dgram'
import { once } from 'node:events'
import { createServer } from 'node:net'

export const LOOPBACK = '127.0.0.1'

/** Below the range from which a system gives ports to connections, and to servers that ask for any. */
const [FIRST_PORT, END_PORT] = [20_000, 32_768]

/**
 * Free loopback ports that no other caller gets, in any process, until this process ends. So a server still finds its
 * port free when it has started, or restarted.
 */
export async function reservePorts(count: number): Promise<number[]> {
  const ports: number[] = []
  while (ports.length < count) {
    const port = randomInt(FIRST_PORT, END_PORT)
    if (await reserve(port)) ports.push(port)
  }
  return ports
}

/** The reservation is the UDP port of the same number, which leaves the TCP port to the server. */
async function reserve(port: number): Promise<boolean> {
  const reservation = createSocket('udp4').unref()
  try {
    await once(reservation.bind(port, LOOPBACK), 'listening')
    const trial = createServer().listen(port, LOOPBACK)
    await once(trial, 'listening')
    await once(trial.close(), 'close')
    return true
  } catch (error) {
    reservation.close()
    if ((error as NodeJS.ErrnoException).code === 'EADDRINUSE') return false
    throw error
  }
}
