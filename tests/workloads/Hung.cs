// Threads that wait for ever, each in a method that is named for the way in which it does.
using System;
using System.Runtime.CompilerServices;
using System.Threading;

static class Hung
{
    static readonly object[] locks = { new object(), new object() };
    static readonly Barrier barrier = new Barrier(3);

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void on_lock(int first)
    {
        lock (locks[first]) {
            barrier.SignalAndWait();
            lock (locks[1 - first]) { }
        }
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void on_event()
    {
        var gate = new object();
        lock (gate) Monitor.Wait(gate);
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void on_queue()
    {
        while (true) new SemaphoreSlim(0).Wait();
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void on_sleep()
    {
        while (true) Thread.Sleep(3600000);
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void on_timeout()
    {
        var never = new ManualResetEvent(false);
        while (true) never.WaitOne(50);
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void outer(object wait)
    {
        while (true) ((Action)wait)();
    }

    static void Main()
    {
        Action[] waits = {
            () => on_lock(0), () => on_lock(1), on_event, on_queue, on_sleep, on_timeout,
        };
        Thread thread = null;
        foreach (var wait in waits)
            (thread = new Thread(outer)).Start(wait);
        barrier.SignalAndWait();
        Console.WriteLine("ready");
        thread.Join();
    }
}
