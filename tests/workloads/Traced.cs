// "write": 7,500 writes of 3 bytes from ThreeParts and 2,500 of 1 from OnePart. "loop": a hot line.
using System;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

static class Traced {
    [DllImport("libc")] static extern int open(string path, int flags);
    [DllImport("libc")] static extern int dup2(int fd, int wanted);
    [DllImport("libc")] static extern long write(int fd, byte[] bytes, long count);

    static readonly byte[] bytes = new byte[3];
    static long result;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void ThreeParts() { for (int i = 0; i < 7500; i++) write(207, bytes, 3); }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void OnePart() { for (int i = 0; i < 2500; i++) write(208, bytes, 1); }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static long Loop(long seed) {
        long sum = seed + 1;
        for (long i = 1; i < 100000; i++) sum += (sum * 31 + seed) % (i | 1) / 3 + 1; // hot
        return sum;
    }

    static void Main(string[] arguments) {
        if (arguments[0] == "write") {
            dup2(dup2(open("/dev/null", 1), 207), 208);
            ThreeParts();
            OnePart();
        }
        for (var end = DateTime.UtcNow.AddSeconds(1); arguments[0] == "loop" && DateTime.UtcNow < end;) {
            result += Loop(result & 7);
            if (result % 50 == 0) GC.Collect();
        }
    }
}
