// Spends equal time in stacks whose every frame is known; tests/e2e/known_stacks.py lists them.
// It builds for Mono and for .NET. Every caller uses its callee's result, so no call is a tail call.
//
// Usage: KnownStacks [SECONDS [SCENARIO...]]. Prints "ready" once each scenario has run.
using System;
using System.Diagnostics;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Threading;

namespace Known
{
    static class Work
    {
        [MethodImpl(MethodImplOptions.NoInlining)]
        public static long Spin(int rounds)
        {
            long state = rounds;
            for (int i = 0; i < rounds; i++)
                state = state * 6364136223846793005L + (state >> 29);
            return state;
        }
    }

    static class Plain
    {
        [MethodImpl(MethodImplOptions.NoInlining)]
        public static long Run(int rounds) { return Outer(rounds) + 1; }

        [MethodImpl(MethodImplOptions.NoInlining)]
        static long Outer(int rounds) { return Inner(rounds) + Inner(rounds + 1); }

        [MethodImpl(MethodImplOptions.NoInlining)]
        static long Inner(int rounds) { return Work.Spin(rounds) + 1; }
    }

    class Box<T>
    {
        public T Value;

        [MethodImpl(MethodImplOptions.NoInlining)]
        public long Visit(int rounds) { return Generics.Pair<T, long>(Value, 2, rounds) + 1; }
    }

    static class Generics
    {
        static readonly Box<int> Specialized = new Box<int> { Value = 1 };
        static readonly Box<string> Shared = new Box<string> { Value = "text" };

        [MethodImpl(MethodImplOptions.NoInlining)]
        public static long Run(int rounds) { return Specialized.Visit(rounds) + Shared.Visit(rounds); }

        [MethodImpl(MethodImplOptions.NoInlining)]
        public static long Pair<A, B>(A first, B second, int rounds) { return Work.Spin(rounds) + 1; }
    }

    class Delegates
    {
        static readonly Func<int, long> Callback = new Delegates().Target;

        [MethodImpl(MethodImplOptions.NoInlining)]
        public static long Run(int rounds) { return Callback(rounds) + 1; }

        [MethodImpl(MethodImplOptions.NoInlining)]
        long Target(int rounds) { return Work.Spin(rounds) + 1; }
    }

    interface IMeasured
    {
        long Measure(int rounds);
    }

    abstract class Shape : IMeasured
    {
        [MethodImpl(MethodImplOptions.NoInlining)]
        public long Measure(int rounds) { return Area(rounds) + 1; }

        protected abstract long Area(int rounds);
    }

    class Circle : Shape
    {
        [MethodImpl(MethodImplOptions.NoInlining)]
        protected override long Area(int rounds) { return Work.Spin(rounds) + 3; }
    }

    class Square : Shape
    {
        [MethodImpl(MethodImplOptions.NoInlining)]
        protected override long Area(int rounds) { return Work.Spin(rounds) + 4; }
    }

    static class Virtuals
    {
        static readonly IMeasured[] Shapes = { new Circle(), new Square() };

        [MethodImpl(MethodImplOptions.NoInlining)]
        public static long Run(int rounds) { return Shapes[0].Measure(rounds) + Shapes[1].Measure(rounds); }
    }

    static class Syscalls
    {
        const int Size = 1 << 20;
        static readonly int Zeros = open("/dev/zero", 0);
        static readonly IntPtr Block = Marshal.AllocHGlobal(Size);

        [DllImport("libc.so.6")]
        static extern int open(string path, int flags);

        [DllImport("libc.so.6")]
        static extern IntPtr read(int file, IntPtr block, IntPtr size);

        [MethodImpl(MethodImplOptions.NoInlining)]
        public static long Run(int rounds) { return Fill() + 1; }

        [MethodImpl(MethodImplOptions.NoInlining)]
        static long Fill() { return (long)read(Zeros, Block, (IntPtr)Size) + 1; }
    }

    static class Callbacks
    {
        const int Count = 64;

        [UnmanagedFunctionPointer(CallingConvention.Cdecl)]
        delegate int Comparer(IntPtr left, IntPtr right);

        static readonly Comparer Callback = Compare;
        static readonly IntPtr Items = Marshal.AllocHGlobal(Count * sizeof(int));

        [DllImport("libc.so.6")]
        static extern void qsort(IntPtr items, IntPtr count, IntPtr size, Comparer compare);

        [MethodImpl(MethodImplOptions.NoInlining)]
        public static long Run(int rounds)
        {
            qsort(Items, (IntPtr)Count, (IntPtr)sizeof(int), Callback);
            return rounds;
        }

        [MethodImpl(MethodImplOptions.NoInlining)]
        static int Compare(IntPtr left, IntPtr right) { return (int)(Work.Spin(1000) & 1); }
    }

    // Runs inside the class library, which both runtimes compile ahead of time.
    class Corlib : System.Collections.IComparer
    {
        static readonly Corlib Comparer = new Corlib();
        static readonly object[] Items = new object[4096];

        static Corlib()
        {
            for (int i = 0; i < Items.Length; i++)
                Items[i] = i;
        }

        [MethodImpl(MethodImplOptions.NoInlining)]
        public static long Run(int rounds)
        {
            return Array.BinarySearch((Array)Items, Comparer, Comparer) + Array.IndexOf((Array)Items, Comparer);
        }

        [MethodImpl(MethodImplOptions.NoInlining)]
        public int Compare(object left, object right) { return (int)(Work.Spin(2000) & 1) + 1; }
    }

    static class Allocation
    {
        static readonly object[] Kept = new object[1024];

        [MethodImpl(MethodImplOptions.NoInlining)]
        public static long Run(int rounds) { return Allocate(rounds / 10) + 1; }

        [MethodImpl(MethodImplOptions.NoInlining)]
        static long Allocate(int count)
        {
            for (int i = 0; i < count; i++)
                Kept[i % Kept.Length] = new byte[64 + i % 64];
            return count;
        }
    }

    static class Exceptions
    {
        [MethodImpl(MethodImplOptions.NoInlining)]
        public static long Run(int rounds)
        {
            try {
                return Throw(rounds / 10) + 1;
            } catch (InvalidOperationException) {
                return Recover(rounds / 10) + 1;
            }
        }

        [MethodImpl(MethodImplOptions.NoInlining)]
        static long Throw(int rounds)
        {
            if (Work.Spin(rounds) != 0)
                throw new InvalidOperationException();
            return 0;
        }

        [MethodImpl(MethodImplOptions.NoInlining)]
        static long Recover(int rounds) { return Work.Spin(rounds) + 1; }
    }

    static class Threads
    {
        static long total;

        [MethodImpl(MethodImplOptions.NoInlining)]
        public static long Run(int rounds)
        {
            var first = new Thread(Worker) { Name = "first worker" };
            var second = new Thread(Worker) { Name = "second worker" };
            first.Start();
            second.Start();
            first.Join();
            second.Join();
            return total;
        }

        [MethodImpl(MethodImplOptions.NoInlining)]
        static void Worker() { total += Work.Spin(2000000); }
    }

    static class Program
    {
        const int Rounds = 50000;
        static readonly string[] All = {
            "plain", "generics", "delegates", "virtuals", "syscalls", "callbacks", "corlib",
            "allocation", "exceptions", "threads",
        };
        static long total;

        [MethodImpl(MethodImplOptions.NoInlining)]
        static long Dispatch(int scenario)
        {
            switch (scenario) {
            case 0: return Plain.Run(Rounds) + 1;
            case 1: return Generics.Run(Rounds) + 1;
            case 2: return Delegates.Run(Rounds) + 1;
            case 3: return Virtuals.Run(Rounds) + 1;
            case 4: return Syscalls.Run(Rounds) + 1;
            case 5: return Callbacks.Run(Rounds) + 1;
            case 6: return Corlib.Run(Rounds) + 1;
            case 7: return Allocation.Run(Rounds) + 1;
            case 8: return Exceptions.Run(Rounds) + 1;
            case 9: return Threads.Run(Rounds) + 1;
            default: throw new ArgumentException("unknown scenario");
            }
        }

        [MethodImpl(MethodImplOptions.NoInlining)]
        static void Repeat(int scenario, long ticks)
        {
            long end = Stopwatch.GetTimestamp() + ticks;
            do
                total += Dispatch(scenario);
            while (Stopwatch.GetTimestamp() < end);
        }

        static int Main(string[] arguments)
        {
            double seconds = 2;
            string[] names = All;
            if (arguments.Length > 0)
                seconds = double.Parse(arguments[0], System.Globalization.CultureInfo.InvariantCulture);
            if (arguments.Length > 1) {
                names = new string[arguments.Length - 1];
                Array.Copy(arguments, 1, names, 0, names.Length);
            }
            int[] scenarios = new int[names.Length];
            for (int i = 0; i < names.Length; i++) {
                scenarios[i] = Array.IndexOf(All, names[i]);
                Repeat(scenarios[i], 0);
            }
            Console.WriteLine("ready");

            // Short turns give each scenario the same share of any stretch of the run.
            long end = Stopwatch.GetTimestamp() + (long)(seconds * Stopwatch.Frequency);
            for (int turn = 0; Stopwatch.GetTimestamp() < end; turn++)
                Repeat(scenarios[turn % scenarios.Length], Stopwatch.Frequency / 100);
            Console.WriteLine("done");
            return 0;
        }
    }
}
