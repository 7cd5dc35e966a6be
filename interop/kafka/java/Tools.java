import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import org.apache.kafka.common.utils.Exit;

/** Runs the main method of one of Kafka's tools as if it had a process to itself. */
final class Tools {
    /** An Error, so that a tool's own handlers let it through. */
    private static final class Exited extends Error {
        final int status;

        Exited(int status) {
            this.status = status;
        }
    }

    static void run(Wire.Request request, Wire.Reply reply) throws ReflectiveOperationException {
        var main = Class.forName(request.name).getMethod("main", String[].class);
        PrintStream out = System.out, err = System.err;
        var stdout = new ByteArrayOutputStream();
        var stderr = new ByteArrayOutputStream();
        var toolOut = new PrintStream(stdout, true);
        var toolErr = new PrintStream(stderr, true);
        System.setOut(toolOut);
        System.setErr(toolErr);
        // Scala remembers the streams it first saw.
        scala.Console$.MODULE$.setOutDirect(toolOut);
        scala.Console$.MODULE$.setErrDirect(toolErr);
        Exit.setExitProcedure((status, message) -> {
            throw new Exited(status);
        });
        Exit.setShutdownHookAdder((name, hook) -> {});
        try {
            main.invoke(null, (Object) request.args.toArray(String[]::new));
        } catch (InvocationTargetException e) {
            if (e.getCause() instanceof Exited exited) {
                reply.status = exited.status;
            } else {
                toolErr.println(e.getCause());
                reply.status = 1;
            }
        } finally {
            Exit.resetExitProcedure();
            Exit.resetShutdownHookAdder();
            System.setOut(out);
            System.setErr(err);
        }
        reply.stdout = stdout.toByteArray();
        reply.stderr = stderr.toByteArray();
    }
}
