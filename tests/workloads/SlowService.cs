// An ASP.NET Core service with three faults, each of which spends its time in the framework. Prints
// its port, and serves until its input is closed.
using System;
using System.Collections.Generic;
using System.Linq;
using System.Net;
using System.Runtime.CompilerServices;
using System.Threading;
using Microsoft.AspNetCore.Builder;
using Microsoft.AspNetCore.Hosting;
using Microsoft.Extensions.Logging;

ThreadPool.SetMinThreads(8, 8);
var builder = WebApplication.CreateBuilder();
builder.Logging.ClearProviders();
builder.WebHost.ConfigureKestrel(options => options.Listen(IPAddress.Loopback, 0));
var service = builder.Build();
service.MapGet("/sort", () => Shop.Catalog.SortProducts());
service.MapGet("/lock", () => Shop.Stock.ReserveItem());
service.MapGet("/allocate", () => Shop.Invoice.RenderLines());
await service.StartAsync();
Console.WriteLine(new Uri(service.Urls.Single()).Port);
Console.In.ReadToEnd();

namespace Shop
{
    static class Catalog
    {
        static readonly string[] Names =
            Enumerable.Range(0, 8000).Select(id => $"product {id * 7919 % 8009}").ToArray();

        [MethodImpl(MethodImplOptions.NoInlining)]
        public static string SortProducts()
        {
            var names = new List<string>(Names);
            names.Sort(StringComparer.OrdinalIgnoreCase);
            return names[0];
        }
    }

    static class Stock
    {
        static readonly object Gate = new();
        static int reserved;

        [MethodImpl(MethodImplOptions.NoInlining)]
        public static int ReserveItem()
        {
            lock (Gate) {
                Save();
                return ++reserved;
            }
        }

        [MethodImpl(MethodImplOptions.NoInlining)]
        static void Save()
        {
            Thread.Sleep(20);
            Thread.MemoryBarrier();
        }
    }

    static class Invoice
    {
        [MethodImpl(MethodImplOptions.NoInlining)]
        public static int RenderLines()
        {
            string text = "";
            for (int line = 0; line < 1200; line++)
                text += $"line {line}\n";
            return text.Length;
        }
    }
}
