import java.io.IOException;
import java.io.OutputStream;
import java.util.Arrays;

/** Runs the main method of a class, and exits as on SIGTERM when the input closes. */
public final class UntilInputEnds {
    public static void main(String[] args) throws ReflectiveOperationException {
        var watcher = new Thread(() -> {
            try {
                System.in.transferTo(OutputStream.nullOutputStream());
            } catch (IOException e) {
                e.printStackTrace();
            }
            System.exit(0);
        });
        watcher.setDaemon(true);
        watcher.start();
        Class.forName(args[0]).getMethod("main", String[].class).invoke(null, (Object) Arrays.copyOfRange(args, 1, args.length));
    }
}
