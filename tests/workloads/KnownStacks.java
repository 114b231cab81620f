/** Spends its time in main > outer > middle > leaf. Run it with inlining off for this class. */
public class KnownStacks {
    static long leaf(long seed) {
        for (int i = 0; i < 20000; i++)
            seed = seed * 6364136223846793005L + (seed >>> 29);
        return seed;
    }

    static long middle(long seed, String label) {
        return leaf(seed) + label.length();
    }

    static long outer(long seed) {
        return middle(seed, "label") + 1;
    }

    public static void main(String[] arguments) {
        long seed = 1;
        for (int i = 0; i < 6000; i++)
            seed = outer(seed);
        System.out.println("ready");
        long end = System.nanoTime() + Long.parseLong(arguments[0]) * 1000000;
        while (System.nanoTime() < end)
            seed = outer(seed);
        System.out.println(seed != 0 ? "done" : "");
    }
}
