// The service of SlowService.cs, on the JDK's own HTTP server.
import com.sun.net.httpserver.HttpServer;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.stream.IntStream;

public class SlowService {
    static final String[] NAMES = IntStream.range(0, 8000)
        .mapToObj(id -> "product " + id * 7919 % 8009).toArray(String[]::new);
    static int reserved;

    static String sortProducts() {
        String[] names = NAMES.clone();
        java.util.Arrays.sort(names, String.CASE_INSENSITIVE_ORDER);
        return names[0];
    }

    static int reserveItem() throws InterruptedException {
        synchronized (NAMES) {
            save();
            return ++reserved;
        }
    }

    static void save() throws InterruptedException {
        Thread.sleep(20);
    }

    static int renderLines() {
        String text = "";
        for (int line = 0; line < 2500; line++)
            text += "line " + line + "\n";
        return text.length();
    }

    static void serve(HttpServer server, String path, Callable<Object> handler) {
        server.createContext(path, exchange -> {
            try {
                exchange.sendResponseHeaders(handler.call() == null ? 500 : 200, -1);
            } catch (Exception error) {
                error.printStackTrace();
            }
            exchange.close();
        });
    }

    public static void main(String[] arguments) throws Exception {
        HttpServer server =
            HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 0);
        serve(server, "/sort", SlowService::sortProducts);
        serve(server, "/lock", SlowService::reserveItem);
        serve(server, "/allocate", SlowService::renderLines);
        server.setExecutor(Executors.newFixedThreadPool(16));
        server.start();
        System.out.println(server.getAddress().getPort());
        System.in.read();
        System.exit(0);
    }
}
