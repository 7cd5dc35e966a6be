"""Drives kafka-python: one producer and one consumer at a time."""

from kafka import KafkaConsumer, KafkaProducer, TopicPartition

import host


class Driver:
    def open_producer(self, addr, codec):
        self.producer = KafkaProducer(
            bootstrap_servers=addr, compression_type=None if codec == "none" else codec, linger_ms=1000
        )

    def send(self, topic, records):
        acks = [
            self.producer.send(topic, value=value, key=key, headers=headers, partition=0)
            for key, value, headers in map(host.unpack, records)
        ]
        self.producer.flush()
        for ack in acks:
            ack.get()

    def open_consumer(self, addr, topic, isolation, offset=0, group=None):
        self.consumer = KafkaConsumer(
            bootstrap_servers=addr,
            group_id=group,
            isolation_level=isolation,
            enable_auto_commit=False,
            auto_offset_reset="earliest" if group else "none",
            fetch_max_wait_ms=50,
        )
        if group:
            self.consumer.subscribe([topic])
        else:
            self.consumer.assign([TopicPartition(topic, 0)])
            self.consumer.seek(TopicPartition(topic, 0), offset)

    def poll(self):
        # It returns with the first records. A join that ends between two short polls is lost.
        records = [
            host.pack(m.offset, m.timestamp, m.key, m.value, m.headers)
            for messages in self.consumer.poll(timeout_ms=30_000).values()
            for m in messages
        ]
        return {"records": records, "owned": sorted(p.partition for p in self.consumer.assignment())}

    def commit_offsets(self):
        self.consumer.commit()

    def close_consumer(self):
        self.consumer.close()


host.serve(Driver())
