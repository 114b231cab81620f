// Collects a known number of times, between two lines of input, and prints the runtime's own count.
using System;

static class Collector
{
    static object sink;

    static void Main()
    {
        Console.WriteLine("ready");
        Console.ReadLine();
        for (int i = 0; i < 20000000; i++) {
            sink = new byte[100];
            if (i % 1000000 == 0) GC.Collect();
        }
        Console.WriteLine(GC.CollectionCount(0) + "\ndone");
        Console.ReadLine();
    }
}
