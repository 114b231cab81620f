// Spends a second and a half on one line.
public class HotLine {
    static long result;

    static long loop(long seed) {
        long sum = seed + 1;
        for (long i = 1; i < 20000; i++) sum += (sum * 31 + seed) % (i | 1) / 3 + 1; // hot
        return sum;
    }

    public static void main(String[] arguments) {
        for (long end = System.nanoTime() + 1500000000L; System.nanoTime() < end;)
            result += loop(result & 7);
    }
}
