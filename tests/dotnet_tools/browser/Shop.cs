// Runs in a browser: keeps 100,000 objects, and spends its time in three methods at 60:20:20.
using System.Runtime.CompilerServices;

namespace Shop;

public sealed class Kept { public int Id; public long Price; }

public sealed class Garbage { public byte[] Bytes = new byte[100]; }

public static class Work
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    public static long Outer(int n) => Inner(n) + 1;

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static long Inner(int n) => Spin(n) + 1;

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static long Spin(int n)
    {
        long sum = 0;
        for (int i = 0; i < n; i++) sum = sum * 31 + i;
        return sum;
    }
}

public static class Generics
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    public static long Pair<TA, TB>(TA a, TB b, int n)
    {
        long sum = 0;
        for (int i = 0; i < n; i++) sum = sum * 31 + i;
        return sum;
    }
}

public sealed class Box<T>
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    public long Visit(T value, int n)
    {
        long sum = 0;
        for (int i = 0; i < n; i++) sum = sum * 31 + i;
        return sum;
    }
}

public static class Program
{
    static readonly List<Kept> kept = new();
    static object last;
    static long sink;

    // With an argument, stops after that many rounds (for the log profiler).
    public static async Task Main(string[] args)
    {
        long rounds = args.Length > 0 ? int.Parse(args[0]) : long.MaxValue;
        for (int i = 0; i < 100_000; i++) kept.Add(new Kept { Id = i });
        Console.WriteLine("Shop: ready");
        for (long round = 0; round < rounds; round++)
        {
            Round();
            await Task.Delay(10);
        }
        TakeHeapshot();
        await Task.Delay(50); // The heap shot runs from the event loop.
        Flush.TakeHeapshot();
    }

    // Loop iterations are split 60:20:20 between Spin, Pair and Visit.
    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Round()
    {
        var box = new Box<int>();
        long end = Environment.TickCount64 + 50;
        while (Environment.TickCount64 < end)
        {
            sink += Work.Outer(60_000) + Generics.Pair<int, long>(1, 2, 20_000) + box.Visit(3, 20_000);
            Allocate();
        }
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Allocate()
    {
        for (int i = 0; i < 100; i++) last = new Garbage();
    }

    // The log profiler acts when a method of this name is compiled.
    [MethodImpl(MethodImplOptions.NoInlining)]
    static void TakeHeapshot() { }

    static class Flush
    {
        [MethodImpl(MethodImplOptions.NoInlining)]
        public static void TakeHeapshot() { }
    }
}
