import { writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { LOOPBACK, reservePorts } from './ports.js'
import { CREDENTIALS, type S3Server, startS3Server } from './s3.js'

const PARTS = ['s3', 'master', 'volume', 'filer']
const PORT_FLAGS = PARTS.flatMap((part) => [`-${part}.port`, `-${part}.port.grpc`])

/** Needs `weed` on PATH. */
export async function startSeaweedfs(): Promise<S3Server> {
  const ports = await reservePorts(PORT_FLAGS.length)
  return startS3Server('weed', ports[0], async (dataFolder) => {
    const credentials = [{ accessKey: CREDENTIALS.accessKeyId, secretKey: CREDENTIALS.secretAccessKey }]
    const identities = [{ name: 'cairn', credentials, actions: ['Admin', 'Read', 'Write', 'List', 'Tagging'] }]
    await writeFile(join(dataFolder, 's3.json'), JSON.stringify({ identities }))
    const args = [
      ...['-logtostderr', 'server', `-dir=${dataFolder}`, `-ip=${LOOPBACK}`, `-ip.bind=${LOOPBACK}`],
      ...[
        '-master.telemetry=false',
        '-master.peers=none',
        '-master.volumeSizeLimitMB=1024',
        '-volume.max=32',
        '-volume.preStopSeconds=0',
      ],
      ...['-volume.minFreeSpace=100MiB', `-filer.localSocket=${join(dataFolder, 'filer.sock')}`],
      ...['-s3', '-s3.config=s3.json', '-s3.port.iceberg=0', `-s3.localSocket=${join(dataFolder, 's3.sock')}`],
      ...PORT_FLAGS.map((flag, index) => `${flag}=${ports[index]}`),
    ]
    // No flag moves these sockets.
    const leaves = PARTS.map((part, index) => `/tmp/seaweedfs-${part}-grpc-${ports[2 * index + 1]}.sock`)
    return { args, leaves }
  })
}
