import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.TopicPartition;

/** The messages between Go and the JVM; wire.go has the other half. */
final class Wire {
    public static final class Request {
        public String op, name, topic;
        public byte[] stdin = {};
        public Map<String, String> settings = new HashMap<>();
        public List<String> args = new ArrayList<>();
        public List<Long> numbers = new ArrayList<>();
        public List<Entry> records = new ArrayList<>();

        Properties properties() {
            var properties = new Properties();
            properties.putAll(settings);
            return properties;
        }

        TopicPartition partition() {
            return new TopicPartition(topic, 0);
        }
    }

    /** What was gathered before an error is sent beside it. */
    public static final class Reply {
        public String error;
        public int status;
        public byte[] stdout, stderr;
        public List<Long> numbers = new ArrayList<>();
        public List<Entry> records = new ArrayList<>();
    }

    public record Entry(long offset, Long timestamp, byte[] key, byte[] value, List<Header> headers) {}

    public record Header(String key, byte[] value) {}
}
