import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Kafka's producer on its defaults. The arguments are the brokers, the topic, its partitions and the
 * bytes in a value. It prints "ready", and then sends a record for each number on its input. It answers
 * each with the number and "ok", or with the number and the name of the exception.
 */
public class Producer {
    public static void main(String[] args) throws Exception {
        String topic = args[1];
        int partitions = Integer.parseInt(args[2]);
        byte[] value = new byte[Integer.parseInt(args[3])];
        Map<String, Object> settings = Map.of("bootstrap.servers", args[0]);
        try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
            producer.partitionsFor(topic);
            System.out.println("ready");
            var input = new BufferedReader(new InputStreamReader(System.in));
            for (String line; (line = input.readLine()) != null; ) {
                long number = Long.parseLong(line);
                byte[] key = ByteBuffer.allocate(8).putLong(number).array();
                producer.send(new ProducerRecord<>(topic, (int) (number % partitions), key, value),
                    (written, error) -> System.out.println(number + " " + (error == null ? "ok" : error.getClass().getSimpleName())));
            }
        }
    }
}
