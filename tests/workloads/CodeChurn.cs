// Keeps compiling and unloading methods on .NET, so that their addresses are reused. Method "Made_N"
// calls Marker.Spin<N % 4>, so any sample shows whether its name is the right one.
//
// Usage: CodeChurn dynamic|collectible|mixed SECONDS. With 0 seconds it runs until its input ends.
// "mixed" is "dynamic" beside a thread that allocates.
using System;
using System.Diagnostics;
using System.Reflection;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Threading;

public static class Marker
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    public static long Spin0() { return Spin() + 1; }

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static long Spin1() { return Spin() + 2; }

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static long Spin2() { return Spin() + 3; }

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static long Spin3() { return Spin() + 4; }

    [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.AggressiveOptimization)]
    static long Spin()
    {
        long state = 1;
        for (int i = 0; i < 5000000; i++)
            state = state * 6364136223846793005L + (state >> 29);
        return state;
    }
}

static class Churn
{
    static volatile bool inputEnded;
    static object garbage;

    static void Fill(ILGenerator code, int number)
    {
        code.Emit(OpCodes.Call, typeof(Marker).GetMethod("Spin" + number % 4));
        code.Emit(OpCodes.Ldc_I8, 1L);
        code.Emit(OpCodes.Add);
        code.Emit(OpCodes.Ret);
    }

    static Func<long> MakeDynamic(int number)
    {
        var method = new DynamicMethod("Made_" + number, typeof(long), null, typeof(Marker));
        Fill(method.GetILGenerator(), number);
        return method.CreateDelegate<Func<long>>();
    }

    static Func<long> MakeCollectible(int number)
    {
        TypeBuilder type = AssemblyBuilder
            .DefineDynamicAssembly(new AssemblyName("Plugin"), AssemblyBuilderAccess.RunAndCollect)
            .DefineDynamicModule("Plugin").DefineType("Plugin");
        Fill(type.DefineMethod("Made_" + number, MethodAttributes.Public | MethodAttributes.Static,
                               typeof(long), null).GetILGenerator(), number);
        return type.CreateType().GetMethod("Made_" + number).CreateDelegate<Func<long>>();
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static long RunOnce(bool isDynamic, int number)
    {
        return (isDynamic ? MakeDynamic(number) : MakeCollectible(number))() + 1;
    }

    static void Allocate()
    {
        for (int i = 1; ; i++) {
            garbage = new object[1000];
            if (i % 2000 == 0)
                Thread.Sleep(1);
        }
    }

    static void Main(string[] arguments)
    {
        string mode = arguments[0];
        double seconds = double.Parse(arguments[1]);
        if (seconds == 0)
            new Thread(() => { Console.In.ReadToEnd(); inputEnded = true; }).Start();
        if (mode == "mixed")
            new Thread(Allocate) { IsBackground = true }.Start();

        // One that lives on keeps the others in a single code heap.
        Func<long> anchor = MakeDynamic(0);
        anchor();
        Console.WriteLine("ready");
        var clock = Stopwatch.StartNew();
        for (int number = 1; seconds == 0 ? !inputEnded : clock.Elapsed.TotalSeconds < seconds; number++) {
            RunOnce(mode != "collectible", number);
            for (int pass = 0; pass < 3; pass++) {
                GC.Collect();
                GC.WaitForPendingFinalizers();
            }
        }
        GC.KeepAlive(anchor);
        Console.WriteLine("done");
    }
}
