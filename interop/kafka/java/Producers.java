import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Holds producers open between requests, so that transactions can interleave. */
final class Producers {
    private final Map<String, KafkaProducer<byte[], byte[]>> open = new HashMap<>();

    void open(Wire.Request request) {
        var producer = new KafkaProducer<>(request.properties(), new ByteArraySerializer(), new ByteArraySerializer());
        open.put(request.name, producer);
        if (request.settings.containsKey("transactional.id")) {
            producer.initTransactions();
        }
    }

    KafkaProducer<byte[], byte[]> named(Wire.Request request) {
        return open.get(request.name);
    }

    void send(Wire.Request request) throws Exception {
        var producer = named(request);
        var acks = new ArrayList<Future<RecordMetadata>>();
        for (var entry : request.records) {
            var record = new ProducerRecord<>(request.topic, 0, entry.timestamp(), entry.key(), entry.value());
            if (entry.headers() != null) {
                entry.headers().forEach(h -> record.headers().add(h.key(), h.value()));
            }
            acks.add(producer.send(record));
        }
        producer.flush();
        for (var ack : acks) {
            ack.get();
        }
    }

    void close(Wire.Request request) {
        open.remove(request.name).close(Duration.ZERO);
    }
}
