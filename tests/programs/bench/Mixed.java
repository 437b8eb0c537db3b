// What a Java service does all day: collections, strings, streams, garbage and a shared lock.
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

public class Mixed {
    static final Map<Integer, Long> totals = new HashMap<>();

    static int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

    static void serve(int requests) {
        for (int request = 0; request < requests; request++) {
            List<String> words = new ArrayList<>();
            for (int i = 0; i < 200; i++)
                words.add("word" + (request * 31 + i * 17) % 1009);
            words.sort(Comparator.naturalOrder());
            long sum = words.stream().distinct().mapToLong(String::hashCode).sum() + fibonacci(17);
            synchronized (totals) { totals.merge(request % 64, sum, Long::sum); }
        }
    }

    public static void main(String[] arguments) throws InterruptedException {
        int requests = Integer.parseInt(arguments[0]);
        Thread other = new Thread(() -> serve(requests / 4));
        other.start();
        serve(requests);
        other.join();
        System.out.println(totals.values().stream().reduce(0L, Long::sum));
    }
}
