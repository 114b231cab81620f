// Allocates, leaks, holds, throws or contends in known amounts, as memory.c does, on Mono and .NET.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.Runtime.CompilerServices;
using System.Threading;

namespace Shop
{
    class Small { public long A, B, C, D; }
    class Kept { public Kept Next; public long Number; }
    class Request { public long A, B, C, D, E, F, G, H; }
    class Gate { }
    class OutOfStock : Exception { }

    static class Memory
    {
        const MethodImplOptions Keep = MethodImplOptions.NoInlining;
        static object sink;
        static readonly List<Kept> catalog = new List<Kept>();
        static Kept chain;
        static readonly List<Request> forgotten = new List<Request>();

        // 3,000,000 bytes.
        [MethodImpl(Keep)] static void SmallObjects()
        {
            for (int i = 0; i < 62500; i++) sink = new Small();
        }

        [MethodImpl(Keep)] static void LargeArrays()
        {
            for (int i = 0; i < 5; i++) sink = new byte[200000];
        }

        [MethodImpl(Keep)] static void MakeRequest() { sink = new Request(); }
        [MethodImpl(Keep)] static Request LeakRequest() { return new Request(); }
        [MethodImpl(Keep)] static void ThrowStandard() { throw new InvalidOperationException(); }
        [MethodImpl(Keep)] static void ThrowOwn() { throw new OutOfStock(); }

        [MethodImpl(Keep)] static void WaitForMonitor(object gate) { lock (gate) sink = gate; }
#if HAS_LOCK
        [MethodImpl(Keep)] static void WaitForLock(Lock gate) { lock (gate) sink = gate; }
#endif

        static void Contend(string name, Action hold, Action release, Action wait)
        {
            var waited = new Stopwatch();
            wait();
            // A waiter spins before it waits, and on a busy machine that takes milliseconds.
            for (int round = 0; round < 3; round++) {
                var thread = new Thread(() => { waited.Start(); wait(); waited.Stop(); });
                hold();
                thread.Start();
                Thread.Sleep(400);
                release();
                thread.Join();
            }
            Console.WriteLine(name + " 0 " + waited.Elapsed.Ticks * 100);
        }

        static void Contend()
        {
            var gate = new Gate();
            Contend("WaitForMonitor", () => Monitor.Enter(gate), () => Monitor.Exit(gate),
                    () => WaitForMonitor(gate));
#if HAS_LOCK
            var other = new Lock();
            Contend("WaitForLock", other.Enter, other.Exit, () => WaitForLock(other));
#endif
        }

        static void Hold(int count)
        {
            for (int i = 0; i < count / 2; i++) {
                catalog.Add(new Kept());
                chain = new Kept { Next = chain };
            }
            GC.Collect();
        }

        static void Main(string[] arguments)
        {
            if (arguments[0] == "hold") Hold(int.Parse(arguments[2]));
            if (arguments.Length > 1) {
                Console.WriteLine("ready");
                Console.ReadLine();
            }
            for (int i = 0; arguments[0] == "split" && i < 200; i++) {
                SmallObjects();
                LargeArrays();
            }
            for (int i = 0; arguments[0] == "leak" && i < 200000; i++) {
                for (int j = 0; j < 99; j++) MakeRequest();
                forgotten.Add(LeakRequest());
            }
            for (int i = 0; arguments[0] == "throw" && i < 10000; i++) {
                try {
                    if (i % 4 == 0) ThrowOwn(); else ThrowStandard();
                } catch (Exception) { }
            }
            if (arguments[0] == "contend") Contend();
            Console.WriteLine("done");
            if (arguments.Length > 1) Console.ReadLine();
        }
    }
}
