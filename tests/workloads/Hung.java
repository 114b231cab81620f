// Threads that wait for ever, each in a method that is named for the way in which it does.
import java.util.concurrent.*;
import java.util.concurrent.locks.ReentrantLock;

public class Hung {
    interface Wait { void run() throws Exception; }

    static final Object[] locks = { new Object(), new Object() };
    static final CyclicBarrier barrier = new CyclicBarrier(3);
    static final ReentrantLock held = new ReentrantLock();

    static void on_lock(int first) throws Exception {
        synchronized (locks[first]) {
            barrier.await();
            synchronized (locks[1 - first]) { }
        }
    }

    static void on_library_lock() { held.lock(); }

    static void on_event() throws Exception {
        Object gate = new Object();
        synchronized (gate) { gate.wait(); }
    }

    static void on_queue() throws Exception { new LinkedBlockingQueue<Object>().take(); }

    static void on_sleep() throws Exception { Thread.sleep(3600000); }

    static void on_timeout() throws Exception {
        while (true) new CountDownLatch(1).await(50, TimeUnit.MILLISECONDS);
    }

    static void outer(Wait wait) {
        try { wait.run(); } catch (Exception error) { throw new RuntimeException(error); }
    }

    public static void main(String[] arguments) throws Exception {
        Wait[] waits = {
            () -> on_lock(0), () -> on_lock(1), Hung::on_library_lock, Hung::on_event,
            Hung::on_queue, Hung::on_sleep, Hung::on_timeout,
        };
        Thread thread = null;
        held.lock();
        for (Wait wait : waits)
            (thread = new Thread(() -> outer(wait))).start();
        barrier.await();
        System.out.println("ready");
        thread.join();
    }
}
