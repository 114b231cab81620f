// Reuses code addresses. Each generation of code is named BurnN and runs on a thread named
// generationN, so every sample shows whether its name is right.
//
// Usage: Churn domains|dynamic|both GENERATIONS CALLS_PER_GENERATION [gc]
// A call takes about 60 microseconds. With 0 generations it runs until its input ends. "gc" adds a
// thread that forces collections. Prints "ready", each generation as it ends, and "done".
using System;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Threading;

namespace Churn
{
    public class Plugin : MarshalByRefObject
    {
        const MethodImplOptions Kept = MethodImplOptions.NoInlining;
        public const int Rounds = 50000;

        // Each lands where an earlier domain had another method.
        [MethodImpl(Kept)] static long Burn0(long x) { for (int i = 0; i < Rounds; i++) x = x * 31 + (x >> 7); return x; }
        [MethodImpl(Kept)] static long Burn1(long x) { for (int i = 0; i < Rounds; i++) x = x * 31 + (x >> 7); return x; }
        [MethodImpl(Kept)] static long Burn2(long x) { for (int i = 0; i < Rounds; i++) x = x * 31 + (x >> 7); return x; }

        public long Run(int number, int calls)
        {
            long x = 1;
            for (int i = 0; i < calls; i++)
                x += number == 0 ? Burn0(x) : number == 1 ? Burn1(x) : Burn2(x);
            return x;
        }
    }

    static class Program
    {
        static readonly object[] Kept = new object[50000];

        static void RunDomain(int number, int calls)
        {
            var domain = AppDomain.CreateDomain("plugin" + number);
            var plugin = (Plugin)domain.CreateInstanceAndUnwrap(typeof(Plugin).Assembly.FullName,
                                                                typeof(Plugin).FullName);
            plugin.Run(number, calls);
            AppDomain.Unload(domain);
        }

        static Func<long, long> Compile(int number)
        {
            var method = new DynamicMethod("Burn" + number, typeof(long), new[] { typeof(long) });
            var code = method.GetILGenerator();
            var loop = code.DefineLabel();
            code.DeclareLocal(typeof(int));
            code.MarkLabel(loop);
            code.Emit(OpCodes.Ldarg_0);
            code.Emit(OpCodes.Ldc_I8, 6364136223846793005L);
            code.Emit(OpCodes.Mul);
            code.Emit(OpCodes.Starg_S, (byte)0);
            code.Emit(OpCodes.Ldloc_0);
            code.Emit(OpCodes.Ldc_I4_1);
            code.Emit(OpCodes.Add);
            code.Emit(OpCodes.Dup);
            code.Emit(OpCodes.Stloc_0);
            code.Emit(OpCodes.Ldc_I4, Plugin.Rounds);
            code.Emit(OpCodes.Blt, loop);
            code.Emit(OpCodes.Ldarg_0);
            code.Emit(OpCodes.Ret);
            return (Func<long, long>)method.CreateDelegate(typeof(Func<long, long>));
        }

        static void RunDynamic(int number, int calls)
        {
            var burn = Compile(number);
            for (int i = 0; i < calls; i++)
                burn(3);
        }

        static void Litter()
        {
            for (int i = 0;; i = (i + 1) % Kept.Length) {
                Kept[i] = new byte[200];
                // On a busy machine, the collections would otherwise starve the other threads.
                if (i == 0)
                    Thread.Sleep(30);
            }
        }

        static void Main(string[] arguments)
        {
            string mode = arguments[0];
            int generations = int.Parse(arguments[1]);
            int calls = int.Parse(arguments[2]);
            bool stops = false;
            int generation = 0;

            if (arguments.Length > 3)
                new Thread(Litter) { IsBackground = true, Name = "litter" }.Start();
            if (generations == 0)
                new Thread(() => { Console.In.ReadToEnd(); Volatile.Write(ref stops, true); }).Start();
            Console.WriteLine("ready");
            for (; generations == 0 ? !Volatile.Read(ref stops) : generation < generations; generation++) {
                int number = generation % 3;
                bool isDynamic = mode == "dynamic" || (mode == "both" && generation % 2 == 1);
                var thread = new Thread(() => {
                    if (isDynamic)
                        RunDynamic(number, calls);
                    else
                        RunDomain(number, calls);
                }) { Name = "generation" + number };
                thread.Start();
                thread.Join();
                Console.WriteLine(generation);
                if (isDynamic && (calls > 0 || generation % 100 == 0)) {
                    GC.Collect();
                    GC.WaitForPendingFinalizers();
                }
            }
            Console.WriteLine("done " + generation);
        }
    }
}
