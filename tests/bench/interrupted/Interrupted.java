// As interrupted.py.
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;

class Interrupted {
    static final long SHORTEST_GAP = 2000;
    static long state = 1;

    static void spin(long length) {
        ThreadMXBean threads = ManagementFactory.getThreadMXBean();
        long cpu = threads.getCurrentThreadCpuTime();
        long lost = 0;
        long last = System.nanoTime();
        for (long end = last + length; last < end;) {
            // The flight recorder drops a sample that lands in the clock's native code.
            for (int i = 0; i < 200; i++)
                state = state * 6364136223846793005L + (state >> 29);
            long now = System.nanoTime();
            if (now - last > SHORTEST_GAP)
                lost += now - last;
            last = now;
        }
        System.out.println("lost " + lost + " " + (threads.getCurrentThreadCpuTime() - cpu));
    }

    static void descend(int depth, long length) {
        if (depth == 0)
            spin(length);
        else
            descend(depth - 1, length);
    }

    public static void main(String[] arguments) {
        descend(28, Long.parseLong(arguments[0]) * 1_000_000_000L);
    }
}
