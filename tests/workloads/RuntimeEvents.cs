// Does a known number of each thing that a runtime reports, and prints what it knows of them:
// "collect GENERATION START END" in CLOCK_MONOTONIC nanoseconds, and the runtime's own counts.
using System;
using System.Collections.Generic;
using System.Reflection;
using System.Runtime.InteropServices;
using System.Threading;

namespace Shop
{
    public struct Coin
    {
        public int Cents;
    }

    public class Cart : MarshalByRefObject
    {
        public class Line<T>
        {
            public T Price<U>(List<T> items, U discount) { return items[0]; }
        }

        public int Total(int count)
        {
            var items = new List<int> { count };
            new Line<Coin>().Price(new List<Coin> { new Coin() }, new Coin());
            return new Line<int>().Price(items, 0.5);
        }
    }

    static class Program
    {
        [DllImport("libc.so.6")]
        static extern int clock_gettime(int clock, [Out] long[] time);

        static long Now()
        {
            var time = new long[2];
            clock_gettime(1, time);
            return time[0] * 1000000000 + time[1];
        }

        static void Collect(int generation)
        {
            long start = Now();
            GC.Collect(generation);
            Console.WriteLine("collect " + generation + " " + start + " " + Now());
        }

        static int Main()
        {
            for (int i = 0; i < 7; i++)
                Collect(0);
            for (int i = 0; i < 3; i++)
                Collect(GC.MaxGeneration);

            var started = new ManualResetEvent(false);
            var worker = new Thread(() => started.WaitOne());
            worker.Start();
            worker.Name = "named from outside";
            started.Set();
            worker.Join();

            var domain = AppDomain.CreateDomain("guest");
            domain.DoCallBack(() => Assembly.Load("System.Numerics, Version=4.0.0.0, Culture=neutral, PublicKeyToken=b77a5c561934e089")
                                        .GetType("System.Numerics.BigInteger"));
            AppDomain.Unload(domain);

            int total = new Cart().Total(3);
            Console.WriteLine("counts " + GC.CollectionCount(0) + " " + GC.CollectionCount(GC.MaxGeneration));
            return total - 3;
        }
    }
}
