// Drives kafkajs: one producer and one consumer at a time. It answers each line
// of JSON on standard input with one on standard output; script_test.go has the
// other half.
const { randomUUID } = require('node:crypto')
const readline = require('node:readline')
const { setTimeout: sleep } = require('node:timers/promises')
const { CompressionCodecs, CompressionTypes, Kafka, Partitioners, logLevel } = require('kafkajs')

CompressionCodecs[CompressionTypes.Snappy] = require('kafkajs-snappy')

const codecs = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP, snappy: CompressionTypes.Snappy }
const decode = text => (text === null ? null : Buffer.from(text, 'base64'))
const encode = data => (data === null ? null : data.toString('base64'))

// Warnings and errors go to standard error, and so stay out of the replies.
const connect = addr => new Kafka({ brokers: [addr], logLevel: logLevel.WARN })

let producer, compression, consumer, crash
const received = []
const positions = new Map()

const driver = {
  async open_producer({ addr, codec }) {
    producer = connect(addr).producer({ createPartitioner: Partitioners.DefaultPartitioner })
    compression = codecs[codec]
    await producer.connect()
  },

  async send({ topic, records }) {
    const messages = records.map(r => ({
      partition: 0,
      key: decode(r.Key),
      value: decode(r.Value),
      headers: Object.fromEntries((r.Headers ?? []).map(h => [h.Key, decode(h.Value)])),
    }))
    await producer.send({ topic, compression, messages })
  },

  async open_consumer({ addr, topic, isolation, offset = 0, group }) {
    // kafkajs reads only in a group, so a lone reader gets one to itself.
    const groupId = group ?? `lone-${randomUUID()}`
    consumer = connect(addr).consumer({ groupId, readUncommitted: isolation === 'read_uncommitted', maxWaitTimeInMs: 50 })
    consumer.on(consumer.events.CRASH, ({ payload }) => {
      if (!payload.restart) crash = payload.error
    })
    await consumer.connect()
    await consumer.subscribe({ topic, fromBeginning: true })
    await consumer.run({
      autoCommit: false,
      eachMessage: async ({ partition, message: m }) => {
        positions.set(partition, { topic, partition, offset: String(Number(m.offset) + 1) })
        received.push({
          Offset: Number(m.offset),
          Millis: Number(m.timestamp),
          Key: encode(m.key),
          Value: encode(m.value),
          Headers: Object.entries(m.headers).map(([Key, value]) => ({ Key, Value: encode(value) })),
        })
      },
    })
    if (!group) consumer.seek({ topic, partition: 0, offset: String(offset) })
  },

  async poll() {
    await sleep(20)
    if (crash) throw crash
    return { records: received.splice(0) }
  },

  commit_offsets: () => consumer.commitOffsets([...positions.values()]),

  close_consumer: () => consumer.disconnect(),
}

readline
  .createInterface({ input: process.stdin })
  .on('line', async line => {
    const request = JSON.parse(line)
    const reply = await driver[request.op](request).catch(e => ({ error: e.stack }))
    console.log(JSON.stringify(reply ?? {}))
  })
  .on('close', () => process.exit())
