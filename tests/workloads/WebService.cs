// An ASP.NET Core service on loopback, with clients that keep it busy. Usage: WebService SECONDS.
using System;
using System.Diagnostics;
using System.Linq;
using System.Net;
using System.Net.Http;
using System.Threading.Tasks;
using Microsoft.AspNetCore.Builder;
using Microsoft.AspNetCore.Hosting;
using Microsoft.Extensions.Logging;

var builder = WebApplication.CreateBuilder();
builder.Logging.ClearProviders();
builder.WebHost.ConfigureKestrel(options => options.Listen(IPAddress.Loopback, 0));
var service = builder.Build();
service.MapGet("/orders/{count}", (int count) => Orders.List(count));
await service.StartAsync();

var client = new HttpClient(new SocketsHttpHandler { UseProxy = false });
string address = service.Urls.Single() + "/orders/50";
await client.GetStringAsync(address);
Console.WriteLine("ready");

var clock = Stopwatch.StartNew();
await Task.WhenAll(Enumerable.Range(0, 4).Select(async _ => {
    while (clock.Elapsed.TotalSeconds < double.Parse(args[0]))
        await client.GetStringAsync(address);
}));
await service.StopAsync();
Console.WriteLine("done");

record Order(int Id, string Item, decimal Price);

static class Orders
{
    public static Order[] List(int count)
    {
        return Enumerable.Range(0, count).Select(id => new Order(id, $"item {id * 7 % 13}", id * 1.5m))
            .OrderBy(order => order.Item).ToArray();
    }
}
