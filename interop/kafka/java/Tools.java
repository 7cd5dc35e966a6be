import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.util.ArrayList;
import java.util.function.IntConsumer;
import org.apache.kafka.common.utils.Exit;

/** Runs the main method of one of Kafka's tools as if it had a process to itself. */
final class Tools {
    /** An Error, so that most of a tool's own handlers let it through. */
    private static final class Exited extends Error {}

    static void run(Wire.Request request, Wire.Reply reply) throws ReflectiveOperationException {
        var main = Class.forName(request.name).getMethod("main", String[].class);
        PrintStream out = System.out, err = System.err;
        var stdout = new ByteArrayOutputStream();
        var stderr = new ByteArrayOutputStream();
        var toolOut = new PrintStream(stdout, true);
        var toolErr = new PrintStream(stderr, true);
        System.setIn(new ByteArrayInputStream(request.stdin));
        System.setOut(toolOut);
        System.setErr(toolErr);
        // Scala remembers the streams it first saw.
        scala.Console$.MODULE$.setOutDirect(toolOut);
        scala.Console$.MODULE$.setErrDirect(toolErr);
        // Only the first exit counts: kafka-topics catches Exited, prints it and exits again.
        IntConsumer finish = status -> {
            if (reply.stdout == null) {
                reply.status = status;
                reply.stdout = stdout.toByteArray();
                reply.stderr = stderr.toByteArray();
            }
        };
        Exit.setExitProcedure((status, message) -> {
            finish.accept(status);
            throw new Exited();
        });
        var hooks = new ArrayList<Runnable>();
        Exit.setShutdownHookAdder((name, hook) -> hooks.add(hook));
        try {
            main.invoke(null, (Object) request.args.toArray(String[]::new));
            finish.accept(0);
        } catch (InvocationTargetException e) {
            toolErr.println(e.getCause());
            finish.accept(1);
        } finally {
            hooks.forEach(Runnable::run); // the console producer flushes in one
            Exit.resetExitProcedure();
            Exit.resetShutdownHookAdder();
            System.setOut(out);
            System.setErr(err);
        }
    }
}
