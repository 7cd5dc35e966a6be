"""Drives an idempotent confluent-kafka producer that has several batches in flight."""

from confluent_kafka import KafkaException, Producer

import host


class Driver:
    def open_producer(self, addr):
        self.producer = Producer({"bootstrap.servers": addr, "enable.idempotence": True, "batch.num.messages": 2})

    def send(self, topic, records):
        outcomes = []
        for key, value, headers in map(host.unpack, records):
            self.producer.produce(
                topic, value, key, partition=0, headers=headers, on_delivery=lambda error, _: outcomes.append(error)
            )
        self.producer.flush()
        for error in filter(None, outcomes):
            raise KafkaException(error)


host.serve(Driver())
