// Compiled, interpreted and native code, a monitor that is waited for, and garbage collections.
import java.lang.management.ManagementFactory;
import java.util.function.IntUnaryOperator;

public class Workshop {
    static final class Door {}

    static volatile long sink;

    static native void spin(int rounds);

    static long cpuMillis() { return ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime() / 1000000; }

    static long inlined(long x) {
        for (int i = 0; i < 2000; i++)
            x = x * 6364136223846793005L + (x >>> 7);
        return x;
    }

    static void compute() {
        for (int i = 0; i < 200; i++)
            sink += inlined(i);
    }

    static void callNative() { spin(300000); }

    static void runsOnce(Runnable work, long millis) {
        for (long end = cpuMillis() + millis; cpuMillis() < end;)
            work.run();
    }

    static void enterDoor(Door door) {
        synchronized (door) { sink++; }
    }

    static void waitInVain(Door door, long millis) throws InterruptedException {
        try {
            door.wait(millis);
        } catch (IllegalMonitorStateException | IllegalArgumentException refused) { sink++; }
    }

    static void contend() throws InterruptedException {
        Door door = new Door();
        Thread visitor = new Thread(() -> enterDoor(door), "a visitor with a very long name \uD83D\uDEAA");
        waitInVain(door, 1);
        synchronized (door) {
            waitInVain(door, -1);
            visitor.start();
            while (visitor.getState() != Thread.State.BLOCKED)
                Thread.sleep(1);
            Thread.sleep(100);
            door.wait(50);
        }
        visitor.join();
    }

    // Each of these has a table that points into its code.
    static final class Counted implements Comparable<Counted> {
        final Object held;

        Counted(Object held) { this.held = held; }

        static int startsWithLoop(int n) {
            while (n > 3)
                n -= 2;
            return n;
        }

        static int switches(int n) {
            switch (n % 4) {
            case 0: return 7;
            case 1: return new Counted(n > 5 ? "a" : null).held == null ? 1 : 2;
            case 2: return 9;
            default: return 3;
            }
        }

        static int catches(int n) {
            try {
                return 12 / n;
            } catch (ArithmeticException caught) {
                return caught.getStackTrace()[0].getLineNumber();
            }
        }

        static void empty() {}

        public int compareTo(Counted other) { return other == this ? 0 : 1; }
    }

    static void count() {
        IntUnaryOperator all = n -> Counted.startsWithLoop(n % 9) + Counted.switches(n);
        long sum = Counted.catches(0) + Counted.catches(3);
        Comparable<Counted> bridged = new Counted(null);
        for (int i = 0; i < 1000000; i++) {
            sum += all.applyAsInt(i) + bridged.compareTo(null);
            Counted.empty();
        }
        System.out.println(sum);
    }

    public static void main(String[] arguments) throws InterruptedException {
        System.out.println(ManagementFactory.getRuntimeMXBean().getInputArguments() + " " + new java.util.TreeMap<>(System.getenv()));
        if (arguments[0].equals("count")) {
            Thread other = new Thread(Workshop::count);
            other.start();
            count();
            other.join();
            return;
        }
        System.load(arguments[0]);
        runsOnce(Workshop::compute, 600);
        runsOnce(Workshop::callNative, 300);
        contend();
        for (int i = 0; i < 3; i++)
            System.gc();
    }
}
