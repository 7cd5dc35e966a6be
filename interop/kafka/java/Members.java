import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Holds consumers open between requests, so that several can share a group. */
final class Members {
    private static final Duration POLL = Duration.ofMillis(20);

    private final Map<String, KafkaConsumer<byte[], byte[]>> open = new HashMap<>();
    /** For each consumer, the offsets after the records that it has returned. */
    private final Map<String, Map<TopicPartition, OffsetAndMetadata>> delivered = new HashMap<>();

    void assign(Wire.Request request) {
        var consumer = connect(request);
        consumer.assign(List.of(request.partition()));
        consumer.seek(request.partition(), request.numbers.get(0));
    }

    void subscribe(Wire.Request request) {
        connect(request).subscribe(List.of(request.topic));
    }

    void subscribeCommitting(Wire.Request request) {
        var consumer = connect(request);
        var offsets = delivered.get(request.name);
        consumer.subscribe(List.of(request.topic), new ConsumerRebalanceListener() {
            @Override
            public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
                consumer.commitSync(offsets);
                offsets.clear();
            }

            @Override
            public void onPartitionsLost(Collection<TopicPartition> partitions) {
                offsets.clear();
            }

            @Override
            public void onPartitionsAssigned(Collection<TopicPartition> partitions) {}
        });
    }

    void poll(Wire.Request request, Wire.Reply reply) {
        var consumer = open.get(request.name);
        var records = consumer.poll(POLL);
        records.forEach(record -> reply.records.add(Consumers.entry(record)));
        delivered.get(request.name).putAll(records.nextOffsets());
        consumer.assignment().stream().map(p -> (long) p.partition()).sorted().forEach(reply.numbers::add);
    }

    void commit(Wire.Request request) {
        open.get(request.name).commitSync();
    }

    void sendOffsets(String name, Producer<?, ?> producer) {
        var consumer = open.get(name);
        var offsets = new HashMap<TopicPartition, OffsetAndMetadata>();
        consumer.assignment().forEach(p -> offsets.put(p, new OffsetAndMetadata(consumer.position(p))));
        producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
    }

    void close(Wire.Request request) {
        var consumer = open.remove(request.name);
        if (consumer != null) {
            consumer.close();
        }
    }

    private KafkaConsumer<byte[], byte[]> connect(Wire.Request request) {
        var consumer = new KafkaConsumer<>(request.properties(), new ByteArrayDeserializer(), new ByteArrayDeserializer());
        open.put(request.name, consumer);
        delivered.put(request.name, new HashMap<>());
        return consumer;
    }
}
