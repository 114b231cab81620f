"""A stand-in for Pyroscope's /ingest, on loopback. It makes the checks that the server's source
makes, with its default limits: pkg/ingester/pyroscope, api/model/labelset, pkg/validation and
pkg/distributor in grafana/pyroscope."""

import collections
import contextlib
import gzip
import http.server
import re
import threading
import time
import urllib.parse

BURST_SIZE = 2 << 20
MAX_STACKS = 16000
MAX_DEPTH = 1000
MAX_LABELS = 30

Profile = collections.namedtuple("Profile", "labels type time size stacks headers")


class Refusal(Exception):
    pass


def require(condition, status, reason):
    if not condition:
        raise Refusal(status, reason)


def read_varint(data, at):
    value = shift = 0
    while True:
        value |= (data[at] & 0x7f) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return value, at


def decode(data):
    fields, at = collections.defaultdict(list), 0
    while at < len(data):
        key, at = read_varint(data, at)
        value, at = read_varint(data, at)
        if key & 7 == 2:
            value, at = data[at:at + value], at + value
        fields[key >> 3].append(value)
    return fields


def unpack(message, field):
    data, at, values = b"".join(message[field]), 0, []
    while at < len(data):
        value, at = read_varint(data, at)
        values.append(value)
    return values


def number(message, field):
    return message[field][-1] if message[field] else 0


def parse_name(name):
    match = re.fullmatch(r"([\w./-]+)\{([^{}]*)\}", name, re.ASCII)
    require(match, 400, "invalid service name")
    pairs = [pair.partition("=")[::2] for pair in match[2].split(",") if pair]
    labels = dict(pairs, service_name=match[1])
    require(len(labels) == len(pairs) + 1, 400, "duplicate label name")
    require(len(labels) + 3 <= MAX_LABELS, 400, "too many labels")
    for key, value in labels.items():
        require(re.fullmatch(r"[A-Za-z_]\w{0,1023}", key, re.ASCII), 400, "invalid label name")
        require(len(value.encode()) <= 2048, 400, "label value too long")
    return labels


def parse_profile(labels, body, headers):
    plain = gzip.decompress(body)
    require(len(plain) <= BURST_SIZE, 429, "push rate limit exceeded")
    profile = decode(plain)
    strings = [text.decode() for text in profile[6]]
    types = [(strings[number(kind, 1)], strings[number(kind, 2)])
             for kind in map(decode, profile[1] + profile[11])]
    require(not any("-" in name for name, _ in types), 400, "sample type contains -")
    require(0 < len(profile[2]) <= MAX_STACKS, 400, "exceeds the samples count limit")
    started = number(profile, 9) / 1e9
    require(-600 < time.time() - started < 3600, 400, "outside of ingestion window")
    functions = {number(f, 1): strings[number(f, 2)] for f in map(decode, profile[5])}
    locations = {number(place, 1): functions[number(decode(place[4][0]), 1)]
                 for place in map(decode, profile[4])}
    require(0 not in functions and 0 not in locations, 400, "id is 0")
    stacks = []
    for sample in map(decode, profile[2]):
        frames = [locations[place] for place in unpack(sample, 1)][-MAX_DEPTH:]
        require(len(unpack(sample, 2)) == len(profile[1]), 400, "sample value length mismatch")
        stacks.append((tuple(reversed(frames)), *unpack(sample, 2)))
    metric = "process_cpu" if any("cpu" in name for name, _ in types[:-1]) else types[-2][0]
    return Profile(labels, ":".join([metric, *types[-2], *types[-1]]), number(profile, 9) // 10**6,
                   len(plain), stacks, headers)


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append((time.monotonic(), self.path, body))
        status, text, headers = self.server.obstacle(self) or self.ingest(body)
        self.send_response(status)
        for name, value in {"Content-Length": len(text), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(text.encode())

    def ingest(self, body):
        url = urllib.parse.urlsplit(self.path)
        query = dict(urllib.parse.parse_qsl(url.query))
        try:
            require(url.path.endswith("/ingest"), 404, "not found")
            require(query["format"] == "pprof", 422, "failed to ingest profile")
            profile = parse_profile(parse_name(query["name"]), body, self.headers)
        except Refusal as refusal:
            self.server.refusals.append(refusal.args)
            return *refusal.args, {}
        # A query takes profiles with one series and one time for replicas, and keeps one.
        self.server.stored.setdefault((query["name"], profile.type, profile.time), profile)
        return 200, "", {}

    def log_message(self, *arguments):
        pass


class Server(http.server.ThreadingHTTPServer):
    """Holds its port from the start, and refuses connections until serving() is entered."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self.server_bind()
        self.tls = tls
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.obstacle = lambda request: None  # may answer (status, text, headers) instead
        self.requests, self.refusals, self.stored = [], [], {}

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

    @property
    def profiles(self):
        return list(self.stored.values())

    def samples(self):
        return sum(count for profile in self.profiles for _, count, _ in profile.stacks)
