import java.util.concurrent.Executors;
import java.util.concurrent.locks.ReentrantLock;

/** A healthy JVM with idle pool threads. With the argument 1, it also has contended monitors and locks, and garbage. */
public class Workers {
    static final ReentrantLock lock = new ReentrantLock();
    static byte[] garbage;

    public static void main(String[] arguments) {
        var pool = Executors.newFixedThreadPool(8);
        for (int worker = 0; worker < 4 && arguments[0].equals("1"); worker++) {
            pool.submit(Workers::work);
        }
        for (int worker = 0; worker < 4; worker++) {
            pool.submit(() -> {});
        }
        System.out.println("ready");
    }

    static Void work() throws InterruptedException {
        while (true) {
            synchronized (Workers.class) {
                garbage = new byte[1 << 18];
                Thread.sleep(1);
            }
            lock.lock();
            Thread.sleep(1);
            lock.unlock();
        }
    }
}
