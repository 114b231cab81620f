"""One web service in three languages, with a slow sort, a contended lock and heavy allocation."""

import collections
import concurrent.futures
import contextlib
import functools
import http.client
import subprocess
import threading

import installed
from harness import WORKLOADS, _built_path, background, run, wait_until

Guilty = collections.namedtuple("Guilty", "sort lock holder allocate")
GUILTY = {
    "dotnet": Guilty("Shop.Catalog:SortProducts", "Shop.Stock:ReserveItem", "Shop.Stock:Save",
                     "Shop.Invoice:RenderLines"),
    "java": Guilty("SlowService.sortProducts", "SlowService.reserveItem", "SlowService.save",
                   "SlowService.renderLines"),
    "python": Guilty("py::sort_products", "py::reserve_item", "py::save", "py::render_lines"),
}
CLIENTS = ("/sort", "/allocate", *["/lock"] * 4)


@functools.lru_cache(maxsize=None)
def command(runtime):
    if runtime == "dotnet":
        return installed.build_dotnet("SlowService.cs", 10, framework="Microsoft.AspNetCore.App")
    if runtime == "python":
        return "/usr/bin/python3", WORKLOADS / "slow_service.py"
    folder = _built_path(WORKLOADS / "SlowService.java", "javac").parent
    run("javac", "-d", folder, WORKLOADS / "SlowService.java")
    return "java", "-cp", folder, "SlowService"


@contextlib.contextmanager
def under_load(runtime):
    """Yields the pid, and a function that returns once each path has been served N more times."""
    served = collections.Counter()
    is_over = threading.Event()

    def keep_asking(port, path):
        while not is_over.is_set():
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, 60)) as client:
                client.request("GET", path)
                assert client.getresponse().status < 300
            served[path] += 1

    def await_requests(count):
        goals = {path: served[path] + count for path in CLIENTS}
        wait_until(lambda: any(client.done() for client in clients) or
                   all(served[path] >= goal for path, goal in goals.items()))

    with (background(*command(runtime), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as service,
          concurrent.futures.ThreadPoolExecutor(len(CLIENTS)) as pool):
        port = int(service.stdout.readline())
        clients = [pool.submit(keep_asking, port, path) for path in CLIENTS]
        try:
            await_requests(5)
            yield service.pid, await_requests
        finally:
            is_over.set()
        for client in clients:
            client.result()
