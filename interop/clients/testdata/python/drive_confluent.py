"""Drives confluent-kafka: one producer and one consumer at a time."""

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

import host


class Driver:
    def open_producer(self, addr, codec="none", transactional_id=None):
        settings = {"bootstrap.servers": addr, "compression.type": codec, "linger.ms": 1000}
        if transactional_id:
            settings["transactional.id"] = transactional_id
        self.producer = Producer(settings)
        if transactional_id:
            self.producer.init_transactions()

    def send(self, topic, records):
        # Otherwise a topic that is new to the producer may wait for its next scan.
        self.producer.list_topics(topic)
        outcomes = []
        for key, value, headers in map(host.unpack, records):
            self.producer.produce(
                topic, value, key, partition=0, headers=headers, on_delivery=lambda error, _: outcomes.append(error)
            )
        self.producer.flush()
        for error in filter(None, outcomes):
            raise KafkaException(error)

    def begin(self):
        self.producer.begin_transaction()

    def send_offsets(self):
        positions = self.consumer.position(self.consumer.assignment())
        self.producer.send_offsets_to_transaction(positions, self.consumer.consumer_group_metadata())

    def commit(self):
        self.producer.commit_transaction()

    def abort(self):
        self.producer.abort_transaction()

    def open_consumer(self, addr, topic, isolation, offset=0, group=None, protocol="classic"):
        self.consumer = Consumer(
            {
                "bootstrap.servers": addr,
                "group.id": group or "unused",  # the library insists on one
                "group.protocol": protocol,
                "isolation.level": isolation,
                "enable.auto.commit": False,
                "auto.offset.reset": "earliest" if group else "error",
                "check.crcs": True,
                "fetch.wait.max.ms": 50,
            }
        )
        if group:
            self.consumer.subscribe([topic])
        else:
            self.consumer.assign([TopicPartition(topic, 0, offset)])

    def poll(self):
        records = []
        for m in self.consumer.consume(500, 0.02):
            if m.error():
                raise KafkaException(m.error())
            records.append(host.pack(m.offset(), m.timestamp()[1], m.key(), m.value(), m.headers()))
        return {"records": records, "owned": sorted(p.partition for p in self.consumer.assignment())}

    def commit_offsets(self):
        for partition in self.consumer.commit(asynchronous=False):
            if partition.error:
                raise KafkaException(partition.error)

    def close_consumer(self):
        self.consumer.close()


host.serve(Driver())
