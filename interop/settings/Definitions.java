import com.fasterxml.jackson.databind.ObjectMapper;
import java.math.BigInteger;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.regex.Pattern;
import org.apache.kafka.common.config.ConfigDef;

/**
 * Prints the topic and broker settings of the Kafka on the class path as JSON, each with a
 * verdict on many values. It runs on its own, and by reflection, so that it suits every
 * release since 3.0.
 */
public final class Definitions {
    private static final List<String> NUMBERS = List.of("", "x", "1.5", "+1", " 1 ", "0x1", "-3", "-2", "-1", "0", "1", "2",
        "32767", "32768", "-32769", "2147483647", "2147483648", "-2147483649", "9223372036854775807", "9223372036854775808");
    private static final List<String> FRACTIONS = List.of("", "x", "-0.1", "0", "0.5", "1", "1.1", "1e2");
    private static final List<String> BOOLEANS = List.of("", "true", "false", "TRUE", " false ", "yes", "1");
    private static final List<String> TEXTS = List.of("", "x", "x,y", "*", "0:1", "0:1,1:2", "0:x", "0:1,*");
    private static final Pattern NUMBER = Pattern.compile("-?\\d+");
    private static final Pattern WORD = Pattern.compile("[\\w.-]+");

    public static final class Definition {
        public String name, type, fallback, validator;
        public boolean ofTopic, internal, dynamic;
        public Map<String, Boolean> accepts = new TreeMap<>();
    }

    public static void main(String[] args) throws Exception {
        var all = new ArrayList<Definition>();
        var topic = (ConfigDef) first("org.apache.kafka.storage.internals.log.LogConfig#configDefCopy", "kafka.log.LogConfig$#configDefCopy");
        topic.configKeys().values().forEach(key -> all.add(define(key, true, true)));

        var dynamic = dynamicNames();
        var broker = ((ConfigDef) first("kafka.server.KafkaConfig$#configDef")).configKeys();
        broker.values().forEach(key -> all.add(define(key, false, dynamic.contains(key.name))));

        // The throttles of replication are defined apart, as they could once be set only dynamically.
        var throttles = (ConfigDef) first("org.apache.kafka.server.config.QuotaConfig#brokerQuotaConfigs",
            "org.apache.kafka.server.config.QuotaConfigs#brokerQuotaConfigs", "kafka.server.DynamicConfig$Broker$#brokerConfigDef");
        throttles.configKeys().values().stream().filter(key -> !broker.containsKey(key.name)).forEach(key -> all.add(define(key, false, true)));
        new ObjectMapper().writeValue(System.out, all);
    }

    private static Definition define(ConfigDef.ConfigKey key, boolean ofTopic, boolean dynamic) {
        var d = new Definition();
        d.name = key.name;
        d.type = key.type.name();
        d.fallback = key.hasDefault() && key.defaultValue != null ? ConfigDef.convertToString(key.defaultValue, key.type) : "";
        d.validator = key.validator == null ? "" : key.validator.toString();
        d.ofTopic = ofTopic;
        d.internal = key.internalConfig;
        d.dynamic = dynamic;
        for (var value : probes(key.type, d.validator)) {
            d.accepts.put(value, accepts(key, value));
        }
        return d;
    }

    /** Values around every bound of the type, and every number and word in the validator's description. */
    private static Set<String> probes(ConfigDef.Type type, String validator) {
        var values = new TreeSet<String>();
        switch (type) {
            case SHORT, INT, LONG -> {
                values.addAll(NUMBERS);
                NUMBER.matcher(validator).results().map(found -> new BigInteger(found.group())).forEach(bound ->
                    values.addAll(List.of(bound.subtract(BigInteger.ONE).toString(), bound.toString(), bound.add(BigInteger.ONE).toString())));
            }
            case DOUBLE -> values.addAll(FRACTIONS);
            case BOOLEAN -> values.addAll(BOOLEANS);
            case CLASS -> values.add("java.lang.String");
            default -> {
                values.addAll(TEXTS);
                if (!validator.contains("@")) { // Object.toString
                    WORD.matcher(validator).results().forEach(found -> values.add(found.group()));
                }
            }
        }
        return values;
    }

    private static boolean accepts(ConfigDef.ConfigKey key, String value) {
        try {
            var parsed = ConfigDef.parseType(key.name, value, key.type);
            if (key.validator != null) {
                key.validator.ensureValid(key.name, parsed);
            }
            return true;
        } catch (RuntimeException refused) {
            return false;
        }
    }

    private static Collection<?> dynamicNames() throws ReflectiveOperationException {
        try {
            return (Collection<?>) Class.forName("org.apache.kafka.server.config.DynamicBrokerConfig").getField("ALL_DYNAMIC_CONFIGS").get(null);
        } catch (ReflectiveOperationException older) {
            return scala.jdk.javaapi.CollectionConverters.asJava((scala.collection.Set<?>) first("kafka.server.DynamicBrokerConfig$#AllDynamicConfigs"));
        }
    }

    /** Calls the first CLASS#METHOD that exists. A class that ends in $ is a Scala object. */
    private static Object first(String... methods) throws ReflectiveOperationException {
        for (var method : methods) {
            var parts = method.split("#");
            try {
                var owner = Class.forName(parts[0]);
                var found = owner.getDeclaredMethod(parts[1]);
                found.setAccessible(true);
                return found.invoke(parts[0].endsWith("$") ? owner.getField("MODULE$").get(null) : null);
            } catch (ClassNotFoundException | NoSuchMethodException absent) {
                // It is in another release.
            }
        }
        throw new NoSuchMethodException(String.join(", ", methods));
    }
}
