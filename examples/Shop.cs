// A small program with managed, native and kernel work, for scripts/quickstart to profile.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.IO;
using System.Runtime.CompilerServices;

namespace Shop
{
	class Cart
	{
		readonly List<int> prices = new List<int>();

		public Cart(Random random)
		{
			for (int i = 0; i < 2000; i++)
				prices.Add(random.Next(100, 10000));
		}

		[MethodImpl(MethodImplOptions.NoInlining)]
		public long Total(int discount)
		{
			long total = 0;
			foreach (int price in prices)
				total += price * (100 - discount) / 100;
			return total;
		}

		[MethodImpl(MethodImplOptions.NoInlining)]
		public int Median()
		{
			prices.Sort();
			return prices[prices.Count / 2];
		}
	}

	static class Program
	{
		static readonly byte[] token = new byte[16384];

		[MethodImpl(MethodImplOptions.NoInlining)]
		static long Checkout(Cart cart, Stream entropy)
		{
			long best = long.MaxValue;
			for (int discount = 0; discount < 30; discount++)
				best = Math.Min(best, cart.Total(discount));
			return best + cart.Median() + entropy.Read(token, 0, token.Length);
		}

		static void Main()
		{
			var random = new Random(1);
			var clock = Stopwatch.StartNew();
			int orders = 0;
			using (var entropy = File.OpenRead("/dev/urandom"))
				for (; clock.ElapsedMilliseconds < 2000; orders++)
					Checkout(new Cart(random), entropy);
			Console.WriteLine("{0} orders", orders);
		}
	}
}
