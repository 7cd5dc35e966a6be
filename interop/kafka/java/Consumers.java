import java.time.Duration;
import java.time.Instant;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeoutException;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Reads partition 0 of a topic, with a new consumer for each request. */
final class Consumers {
    private static final Duration POLL = Duration.ofMillis(20);
    private static final Duration STALL = Duration.ofSeconds(30);

    static void endOffset(Wire.Request request, Wire.Reply reply) {
        try (var consumer = connect(request)) {
            reply.numbers.add(end(consumer, request.partition()));
        }
    }

    static void consume(Wire.Request request, Wire.Reply reply) throws TimeoutException {
        var partition = request.partition();
        try (var consumer = connect(request)) {
            long end = end(consumer, partition);
            consumer.seekToBeginning(List.of(partition));
            while (consumer.position(partition) < end) {
                reply.records.addAll(advance(consumer, partition));
            }
        }
    }

    static void recordsAt(Wire.Request request, Wire.Reply reply) throws TimeoutException {
        var partition = request.partition();
        try (var consumer = connect(request)) {
            for (long offset : request.numbers) {
                consumer.seek(partition, offset);
                List<Wire.Entry> found;
                do {
                    found = advance(consumer, partition);
                } while (found.isEmpty());
                reply.records.add(found.get(0));
            }
        }
    }

    static void offsetsAt(Wire.Request request, Wire.Reply reply) {
        var partition = request.partition();
        try (var consumer = connect(request)) {
            long end = end(consumer, partition);
            for (long time : request.numbers) {
                var found = consumer.offsetsForTimes(Map.of(partition, time)).get(partition);
                reply.numbers.add(found == null ? end : found.offset());
            }
        }
    }

    /** Polls until the position moves, which it may do without a record. */
    private static List<Wire.Entry> advance(KafkaConsumer<byte[], byte[]> consumer, TopicPartition partition)
            throws TimeoutException {
        long from = consumer.position(partition);
        for (var deadline = Instant.now().plus(STALL); Instant.now().isBefore(deadline); ) {
            var records = consumer.poll(POLL).records(partition);
            if (consumer.position(partition) > from) {
                return records.stream().map(Consumers::entry).toList();
            }
        }
        throw new TimeoutException("the consumer is stuck at offset " + from);
    }

    static Wire.Entry entry(ConsumerRecord<byte[], byte[]> record) {
        var headers = Arrays.stream(record.headers().toArray()).map(h -> new Wire.Header(h.key(), h.value()));
        return new Wire.Entry(record.offset(), record.timestamp(), record.key(), record.value(), headers.toList());
    }

    private static long end(KafkaConsumer<byte[], byte[]> consumer, TopicPartition partition) {
        return consumer.endOffsets(List.of(partition)).get(partition);
    }

    private static KafkaConsumer<byte[], byte[]> connect(Wire.Request request) {
        var consumer = new KafkaConsumer<>(request.properties(), new ByteArrayDeserializer(), new ByteArrayDeserializer());
        consumer.assign(List.of(request.partition()));
        return consumer;
    }
}
