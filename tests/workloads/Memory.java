/** Allocates 600,000,000 bytes in small objects and 200,000,000 in large arrays. */
public class Memory {
    static class Small { long a, b, c, d; }

    static volatile Object sink;

    static void smallObjects() {
        for (int i = 0; i < 62500; i++) sink = new Small();
    }

    static void largeArrays() {
        for (int i = 0; i < 5; i++) sink = new byte[200000];
    }

    public static void main(String[] arguments) throws Exception {
        System.out.println("ready");
        System.in.read();
        for (int i = 0; i < 200; i++) {
            smallObjects();
            largeArrays();
        }
        System.out.println("done");
        System.in.read();
    }
}
