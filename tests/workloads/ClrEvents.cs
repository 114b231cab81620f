// Forces collections and loads on .NET. Prints the bounds of each collecting call on the monotonic
// clock, then the runtime's own count of collections by generation.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.Reflection;
using System.Threading;

static class ClrEvents
{
    static void Main()
    {
        // Time for a profiler to start its session, however busy the machine is.
        Thread.Sleep(500);
        Assembly.Load("System.Xml.XDocument");
        Assembly.Load("System.Net.Mail");

        var kept = new List<object[]>();
        for (int i = 0; i < 200000; i++)
            kept.Add(new object[4]);
        for (int i = 0; i < 30; i++) {
            long start = Stopwatch.GetTimestamp();
            GC.Collect(i % 3);
            long end = Stopwatch.GetTimestamp();
            Console.WriteLine($"call {start} {end}");
        }
        for (int i = 0; i < 3; i++) {
            GC.Collect(2, GCCollectionMode.Forced, blocking: false);
            Thread.Sleep(50);
        }
        GC.Collect();
        Console.WriteLine($"counts {GC.CollectionCount(0)} {GC.CollectionCount(1)} {GC.CollectionCount(2)}");
        GC.KeepAlive(kept);
    }
}
