import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.util.function.LongSupplier;
import javax.tools.ToolProvider;

/** Runs one kind of known stack for ever. A test finds a line by the comment at its end. */
public class JavaStacks {
    static final String[] LABELS = { "label" };
    static volatile long result;

    static long leaf(long seed) {
        for (long i = 0; i < 20000; i++) seed = seed * 31 + (seed >>> 29); // leaf
        return seed;
    }

    static long middle(long seed, String[] labels) {
        return leaf(seed) + labels.length; // middle
    }

    static long outer(long seed) {
        return middle(seed, LABELS) + 1; // outer
    }

    /** Little but calls, so most samples fall in a frame that is being made or left. */
    static int fibonacci(int n) {
        return n < 2 ? n : other(n - 1, 0, 0) + other(n - 2, 0, 0);
    }

    static int other(int n, long unused, double alsoUnused) {
        int first = n, second = first;
        return fibonacci(second);
    }

    static native long throughC(int depth);

    static native void damageTables();

    static long descend(int depth) {
        if (depth == 0)
            return leaf(result);
        return (depth == 250 ? throughC(depth - 1) : descend(depth - 1)) + 1;
    }

    /** Runs a renamed copy of the plug-in, in a thread with its number, and then unloads it. */
    static void runPlugin(String template, int number) throws Exception {
        String digits = String.format("%05d", number);
        byte[] bytes = template.replace("00000", digits).getBytes(StandardCharsets.ISO_8859_1);
        Class<?> type = new ClassLoader() {
            final Class<?> loaded = defineClass(null, bytes, 0, bytes.length);
        }.loaded;
        var constructor = type.getDeclaredConstructor();
        constructor.setAccessible(true);
        LongSupplier plugin = (LongSupplier) constructor.newInstance();
        Thread thread = new Thread(() -> result = plugin.getAsLong(), "plugin" + digits);
        thread.start();
        thread.join();
    }

    static void runPlugins() throws Exception {
        try (InputStream file = JavaStacks.class.getResourceAsStream("Plugin00000.class")) {
            String template = new String(file.readAllBytes(), StandardCharsets.ISO_8859_1);
            System.out.println("ready");
            for (int number = 1; ; number++) {
                runPlugin(template, number);
                System.gc();
            }
        }
    }

    static void runJavac() {
        System.out.println("ready");
        while (ToolProvider.getSystemJavaCompiler().run(null, null, null, "@arguments") == 0)
            result++;
        throw new AssertionError("javac failed");
    }

    public static void main(String[] arguments) throws Exception {
        String kind = arguments[0];
        if (arguments.length > 1)
            System.load(arguments[1]);
        if (kind.equals("damaged"))
            damageTables();
        if (kind.equals("plugins"))
            runPlugins();
        if (kind.equals("javac"))
            runJavac();
        boolean isCalls = kind.equals("calls"), isDeep = kind.equals("deep");
        long warm = System.nanoTime() + 250000000;
        for (boolean isReady = false; ; ) {
            result = isCalls ? fibonacci(20) : isDeep ? descend(500) : outer(result); // main
            if (!isReady && System.nanoTime() > warm) {
                System.out.println("ready");
                isReady = true;
            }
        }
    }
}

class Plugin00000 implements LongSupplier {
    static long leaf00000(long seed) {
        for (long i = 0; i < 2000; i++) seed = seed * 31 + (seed >>> 29);
        return seed;
    }

    public long getAsLong() {
        long seed = 1;
        for (long end = System.nanoTime() + 60000000; System.nanoTime() < end; )
            seed = leaf00000(seed);
        return seed;
    }
}
