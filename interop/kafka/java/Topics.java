import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.common.config.ConfigResource;

/** Administers topics of one partition. The request's name is the broker's address. */
final class Topics {
    static void create(Wire.Request request) throws Exception {
        var topics = request.args.stream().map(name -> new NewTopic(name, 1, (short) 1).configs(request.settings));
        try (var admin = connect(request)) {
            admin.createTopics(topics.toList()).all().get();
        }
    }

    static void configure(Wire.Request request) throws Exception {
        List<AlterConfigOp> changes = request.settings.entrySet().stream()
                .map(s -> new AlterConfigOp(new ConfigEntry(s.getKey(), s.getValue()), AlterConfigOp.OpType.SET))
                .toList();
        var topic = new ConfigResource(ConfigResource.Type.TOPIC, request.topic);
        try (var admin = connect(request)) {
            admin.incrementalAlterConfigs(Map.of(topic, changes)).all().get();
        }
    }

    private static Admin connect(Wire.Request request) {
        return Admin.create(Map.of("bootstrap.servers", request.name));
    }
}
