import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;

/** Answers each line of JSON on standard input with one on standard output. */
public final class Host {
    private final Brokers brokers = new Brokers();
    private final Producers producers = new Producers();
    private final Members members = new Members();

    public static void main(String[] args) throws Exception {
        // A test that is killed while a request hangs must not leave a broker behind.
        ProcessHandle.current().parent().ifPresent(p -> p.onExit().thenRun(() -> Runtime.getRuntime().halt(1)));

        PrintStream replies = System.out;
        System.setOut(System.err);
        var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var json = new ObjectMapper();
        var host = new Host();
        for (String line; (line = requests.readLine()) != null; ) {
            var reply = new Wire.Reply();
            try {
                host.handle(json.readValue(line, Wire.Request.class), reply);
            } catch (Exception e) {
                reply.error = describe(e);
            }
            replies.writeBytes(json.writeValueAsBytes(reply));
            replies.println();
            replies.flush();
        }
        Runtime.getRuntime().halt(0);
    }

    private void handle(Wire.Request request, Wire.Reply reply) throws Exception {
        switch (request.op) {
            case "tool" -> Tools.run(request, reply);
            case "startBroker" -> brokers.start(request);
            case "stopBroker" -> brokers.stop(request);
            case "createTopics" -> Topics.create(request);
            case "configureTopic" -> Topics.configure(request);
            case "endOffset" -> Consumers.endOffset(request, reply);
            case "openProducer" -> producers.open(request);
            case "send" -> producers.send(request);
            case "begin" -> producers.named(request).beginTransaction();
            case "commit" -> producers.named(request).commitTransaction();
            case "abort" -> producers.named(request).abortTransaction();
            case "sendOffsets" -> members.sendOffsets(request.args.get(0), producers.named(request));
            case "closeProducer" -> producers.close(request);
            case "consume" -> Consumers.consume(request, reply);
            case "recordsAt" -> Consumers.recordsAt(request, reply);
            case "offsetsAt" -> Consumers.offsetsAt(request, reply);
            case "assign" -> members.assign(request);
            case "subscribe" -> members.subscribe(request);
            case "subscribeCommitting" -> members.subscribeCommitting(request);
            case "poll" -> members.poll(request, reply);
            case "commitOffsets" -> members.commit(request);
            case "closeConsumer" -> members.close(request);
            default -> throw new IllegalArgumentException("unknown request " + request.op);
        }
    }

    private static String describe(Throwable e) {
        return e.getCause() == null ? e.toString() : e + ", caused by " + describe(e.getCause());
    }
}
