// Spends equal time under each kind of method that CoreCLR has. It prints "ready" once each
// scenario has run, and ends with its input.
//
// Usage: MethodKinds [SCENARIO...]
using System;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using System.Reflection;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Threading;
using System.Threading.Tasks;
using static System.Runtime.CompilerServices.MethodImplOptions;

namespace Kinds;

public static class Work
{
    public const int Rounds = 300000;

    [MethodImpl(NoInlining | AggressiveOptimization)]
    public static long Spin()
    {
        long state = 1;
        for (int i = 0; i < Rounds; i++)
            state = state * 6364136223846793005L + (state >> 29);
        return state;
    }
}

public static class Lines
{
    static long first, second;

    [MethodImpl(NoInlining)]
    public static long Run()
    {
        first = Work.Spin(); // first call
        second = Work.Spin(); // second call
        return first + second;
    }
}

static class Inlined
{
    static long result;

    [MethodImpl(NoInlining | AggressiveOptimization)]
    public static long Run()
    {
        Outer(); // calls Outer
        return result;
    }

    [MethodImpl(AggressiveInlining)]
    static void Outer()
    {
        Inner(); // calls Inner
    }

    [MethodImpl(AggressiveInlining)]
    static void Inner()
    {
        result = Work.Spin(); // calls Spin
    }
}

class Größe<TKey>
{
    public struct 内側<TValue>
    {
        [MethodImpl(NoInlining)]
        public long Измерить<T>(TKey key, ref TValue value, T[,] grid, List<T>[] lists, nint size)
        {
            return Work.Spin() + size;
        }
    }
}

static class StateMachines
{
    public static async Task<long> Load()
    {
        await Task.CompletedTask;
        return Numbers().Sum();
    }

    static IEnumerable<long> Numbers()
    {
        yield return Work.Spin();
    }
}

static unsafe class Callback
{
    [DllImport("libc.so.6")]
    static extern void qsort(int* items, nint count, nint size, delegate* unmanaged<int*, int*, int> compare);

    [UnmanagedCallersOnly]
    static int Compare(int* left, int* right) => (int)Work.Spin() | 1;

    [MethodImpl(NoInlining)]
    public static long Run()
    {
        int* items = stackalloc int[2];
        qsort(items, 2, sizeof(int), &Compare);
        return items[0];
    }
}

// Spoils what the runtime knows of a method that it has compiled, and never looks at again.
static unsafe class Damaged
{
    [MethodImpl(NoInlining | AggressiveOptimization)]
    static long Run() => Work.Spin() + 1;

    public static Func<long> Prepare()
    {
        Func<long> run = Run;
        run();
        run();
        GC.TryStartNoGCRegion(1 << 24);
        *(int*)run.Method.MethodHandle.Value |= 0xff0fff;
        return run;
    }
}

static class Program
{
    static volatile bool inputEnded;

    [MethodImpl(NoInlining)]
    static long Descend(int depth) => (depth == 1 ? Work.Spin() : Descend(depth - 1)) ^ depth;

    [MethodImpl(NoInlining)]
    static long Generic()
    {
        double value = 0;
        return new Größe<string>.内側<double>().Измерить<byte>("", ref value, null, null, 1) + 1;
    }

    static void Fill(ILGenerator code)
    {
        code.Emit(OpCodes.Call, typeof(Work).GetMethod("Spin"));
        code.Emit(OpCodes.Ldc_I8, 1L);
        code.Emit(OpCodes.Add);
        code.Emit(OpCodes.Ret);
    }

    static Func<long> MakeDynamic()
    {
        var method = new DynamicMethod("Dynamic", typeof(long), new[] { typeof(List<int>) }, typeof(Work));
        Fill(method.GetILGenerator());
        return method.CreateDelegate<Func<long>>(new List<int>());
    }

    static Func<long> MakeType(AssemblyBuilderAccess access)
    {
        TypeBuilder type = AssemblyBuilder.DefineDynamicAssembly(new AssemblyName("Made"), access)
            .DefineDynamicModule("Made").DefineType("Made." + access);
        Fill(type.DefineMethod("Call", MethodAttributes.Public | MethodAttributes.Static, typeof(long), null)
             .GetILGenerator());
        return type.CreateType().GetMethod("Call").CreateDelegate<Func<long>>();
    }

    static Func<long> LoadFromBytes()
    {
        return Assembly.Load(File.ReadAllBytes(typeof(Program).Assembly.Location))
            .GetType("Kinds.Lines").GetMethod("Run").CreateDelegate<Func<long>>();
    }

    static Func<long> Prepare(string scenario) => scenario switch {
        "lines" => Lines.Run,
        "inlined" => Inlined.Run,
        "generic" => Generic,
        "async" => () => StateMachines.Load().Result,
        "callback" => Callback.Run,
        "deep" => () => Descend(500) + 1,
        "dynamic" => MakeDynamic(),
        "emitted" => MakeType(AssemblyBuilderAccess.Run),
        "collectible" => MakeType(AssemblyBuilderAccess.RunAndCollect),
        "bytes" => LoadFromBytes(),
        "damaged" => Damaged.Prepare(),
        _ => throw new ArgumentException(scenario),
    };

    static void Main(string[] names)
    {
        Func<long>[] scenarios = names.Select(Prepare).ToArray();
        new Thread(() => { Console.In.ReadToEnd(); inputEnded = true; }).Start();
        for (int round = 0; !inputEnded; round++) {
            foreach (Func<long> scenario in scenarios)
                scenario();
            if (round == 0)
                Console.WriteLine("ready");
        }
        Console.WriteLine("done");
    }
}
