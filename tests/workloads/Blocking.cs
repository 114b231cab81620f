// A thread that sleeps for 300 ms and then waits 200 ms on a lock. It prints how long each really took.
using System;
using System.Diagnostics;
using System.Runtime.CompilerServices;
using System.Threading;

static class Blocking
{
	static readonly object gate = new object();
	static readonly Stopwatch clock = Stopwatch.StartNew();

	[MethodImpl(MethodImplOptions.NoInlining)]
	static long TakeANap()
	{
		Thread.Sleep(300);
		return clock.ElapsedTicks;
	}

	[MethodImpl(MethodImplOptions.NoInlining)]
	static long WaitForLock()
	{
		lock (gate)
			return clock.ElapsedTicks;
	}

	static void Waiter()
	{
		long start = clock.ElapsedTicks, middle = TakeANap(), end = WaitForLock();
		double second = Stopwatch.Frequency;
		Console.WriteLine(FormattableString.Invariant($"{(middle - start) / second} {(end - middle) / second}"));
	}

	static void Main()
	{
		var thread = new Thread(Waiter);
		lock (gate) {
			thread.Start();
			Thread.Sleep(500);
		}
		thread.Join();
	}
}
