"""The service of SlowService.cs, on Python's own HTTP server and a pool of threads."""

import concurrent.futures
import copy
import fractions
import http.server
import sys
import threading
import time

PRICES = [fractions.Fraction(number * 7919 % 8009, 7) for number in range(500)]
LINES = [{"line": [number]} for number in range(500)]
GATE = threading.Lock()
POOL = concurrent.futures.ThreadPoolExecutor(16)


def sort_products():
    return sorted(PRICES)


def reserve_item():
    with GATE:
        save()


def save():
    time.sleep(0.02)


def render_lines():
    return copy.deepcopy(LINES)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        {"/sort": sort_products, "/lock": reserve_item, "/allocate": render_lines}[self.path]()
        self.send_response_only(204)
        self.end_headers()


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 16

    def process_request(self, *request):
        POOL.submit(self.process_request_thread, *request)


server = Server(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
threading.Thread(target=lambda: (sys.stdin.read(), server.shutdown())).start()
server.serve_forever()
