"""An HTTP server on loopback, which a subclass makes into a stand-in for a real one."""

import collections
import contextlib
import http.server
import threading
import time

Request = collections.namedtuple("Request", "time path body headers")


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = Request(time.monotonic(), self.path, body, self.headers)
        self.server.requests.append(request)
        status, text, headers = self.server.obstacle(request) or self.server.receive(request)
        reply = text if isinstance(text, bytes) else text.encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(reply), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *arguments):
        pass


class Server(http.server.ThreadingHTTPServer):
    """Holds its port from the start, and refuses connections until serving() is entered. Its
    receive() answers a request with (status, text, headers)."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self.server_bind()
        self.tls = tls
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.obstacle = lambda request: None  # may answer in place of receive()
        self.requests = []

    def finish_request(self, request, address):
        with contextlib.suppress(OSError):
            if self.tls:
                request = self.tls.wrap_socket(request, server_side=True)
            with request:
                super().finish_request(request, address)

    @contextlib.contextmanager
    def serving(self):
        self.server_activate()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield self
        finally:
            self.shutdown()
            self.server_close()
