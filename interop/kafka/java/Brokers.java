import java.util.HashMap;
import java.util.Map;
import kafka.server.KafkaConfig;
import kafka.server.KafkaRaftServer;
import org.apache.kafka.common.utils.Time;

/** Starts and stops the server that kafka-server-start.sh does. */
final class Brokers {
    private final Map<String, KafkaRaftServer> running = new HashMap<>();

    void start(Wire.Request request) {
        var server = new KafkaRaftServer(KafkaConfig.fromProps(request.properties(), false), Time.SYSTEM);
        try {
            server.startup();
        } catch (RuntimeException e) {
            server.shutdown();
            throw e;
        }
        running.put(request.name, server);
    }

    void stop(Wire.Request request) {
        var server = running.remove(request.name);
        server.shutdown();
        server.awaitShutdown();
    }
}
