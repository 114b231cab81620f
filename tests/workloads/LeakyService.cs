// An ASP.NET Core service on loopback that keeps 1% of its sessions. Each line of input makes it
// serve 300 requests of its own.
using System;
using System.Collections.Generic;
using System.Linq;
using System.Net;
using System.Net.Http;
using Microsoft.AspNetCore.Builder;
using Microsoft.AspNetCore.Hosting;
using Microsoft.Extensions.Logging;

var builder = WebApplication.CreateBuilder();
builder.Logging.ClearProviders();
builder.WebHost.ConfigureKestrel(options => options.Listen(IPAddress.Loopback, 0));
var service = builder.Build();
service.MapGet("/", () => Sessions.Open());
await service.StartAsync();

var client = new HttpClient(new SocketsHttpHandler { UseProxy = false });
Console.WriteLine("ready");
while (Console.ReadLine() != null) {
    for (int i = 0; i < 300; i++)
        await client.GetStringAsync(service.Urls.Single());
    Console.WriteLine("done");
}

class Session { public decimal A, B, C, D, E, F, G, H; }

static class Sessions
{
    static readonly List<Session> everOpened = new();

    public static int Open()
    {
        var sessions = Enumerable.Range(0, 1000).Select(_ => new Session()).ToArray();
        everOpened.AddRange(sessions.Take(10));
        return sessions.Length;
    }
}
