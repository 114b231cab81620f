// Spends its time in async methods, before and after they wait, and in an iterator.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.Runtime.CompilerServices;
using System.Threading.Tasks;

namespace Shop
{
    static class Cart
    {
        static long sink;

        [MethodImpl(MethodImplOptions.NoInlining)]
        static void Spin()
        {
            for (int i = 0; i < 900; i++)
                for (int j = 0; j < 900; j++)
                    sink = sink * 31 + j;
        }

        [MethodImpl(MethodImplOptions.NoInlining)]
        static IEnumerable<int> Items()
        {
            Spin();
            yield return 1;
        }

        static async Task<int> Pay(Task approval)
        {
            Spin();
            await approval;
            Spin();
            return 1;
        }

        static async Task Order(Task approval)
        {
            int paid = await Pay(approval);
            foreach (int item in Items())
                sink += item + paid;
        }

        static void Main()
        {
            for (var clock = Stopwatch.StartNew(); clock.ElapsedMilliseconds < 500;) {
                var approval = new TaskCompletionSource<int>();
                Task order = Order(approval.Task);
                approval.SetResult(1);
                order.Wait();
            }
        }
    }
}
