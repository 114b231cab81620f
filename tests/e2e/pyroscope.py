"""A stand-in for Pyroscope's push API and /ingest. It makes the checks that the server's source
makes, with its default limits, and words its errors alike: pkg/distributor, pkg/validation,
pkg/ingester/pyroscope and api/model/labelset in grafana/pyroscope."""

import collections
import gzip
import json
import re
import time
import urllib.parse
import uuid

import stand_in

PUSH_PATH = "/push.v1.PusherService/Push"
MAX_STACKS = 16000
MAX_DEPTH = 1000
MAX_LABELS = 30
STATUSES = {"invalid_argument": 400, "resource_exhausted": 429, "unavailable": 503, None: 500}

# `labels` lacks the three that /ingest adds. `tags` has the labels of each of the `stacks`.
Profile = collections.namedtuple("Profile", "labels type time size stacks tags headers id arrival")


class Refusal(Exception):
    """Its arguments are a code of STATUSES and a message."""


def require(condition, reason, code="invalid_argument"):
    if not condition:
        raise Refusal(code, reason)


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


def profile_name(types):
    for name in types:
        for part, result in ("cpu", "process_cpu"), ("alloc_", "memory"):
            if part in name:
                return result
    return types[-1]


def quoted(labels):
    return "{%s}" % ", ".join(f"{key}={json.dumps(value)}" for key, value in sorted(labels.items()))


def check_labels(pairs):
    require(len(dict(pairs)) == len(pairs), "duplicate label name")
    require(len(pairs) < MAX_LABELS, "too many label names")
    require(dict(pairs).get("service_name"), "service name is not provided")
    for key, value in pairs:
        require(re.fullmatch(r"[A-Za-z_]\w{0,1023}", key, re.ASCII), "invalid label name")
        require(len(value.encode()) <= 2048, "label value too long")


def parse_profile(pairs, plain, headers, profile_id):
    profile = decode(plain)
    strings = [text.decode() for text in profile[6]]
    types = [(strings[number(kind, 1)], strings[number(kind, 2)])
             for kind in map(decode, profile[1] + profile[11])]
    require(not any("-" in name for name, _ in types), "sample type contains -")
    require(0 < len(profile[2]) <= MAX_STACKS, "exceeds the samples count limit")
    functions = {number(f, 1): strings[number(f, 2)] for f in map(decode, profile[5])}
    locations = {number(place, 1): functions[number(decode(place[4][0]), 1)]
                 for place in map(decode, profile[4])}
    require(0 not in functions and 0 not in locations, "id is 0")
    added = {"__name__": profile_name([name for name, _ in types[:-1]]), "__delta__": "false",
             "pyroscope_spy": "mixprof"}
    if profile_id is None:
        pairs = [*pairs, *added.items()]
    require(added.items() <= dict(pairs).items(), "not the series that /ingest would make")
    stacks, tags = [], []
    for sample in map(decode, profile[2]):
        frames = [locations[place] for place in unpack(sample, 1)][-MAX_DEPTH:]
        require(len(unpack(sample, 2)) == len(profile[1]), "sample value length mismatch")
        stacks.append((tuple(reversed(frames)), *unpack(sample, 2)))
        own = [(strings[number(tag, 1)], strings[number(tag, 2)]) for tag in map(decode, sample[3])]
        # Each sample label but the span's id becomes a label of a series.
        check_labels(pairs + [pair for pair in own if pair[0] != "span_id"])
        tags.append(dict(own))
    return Profile({key: value for key, value in pairs if key not in added},
                   ":".join([added["__name__"], *types[-2], *types[-1]]),
                   number(profile, 9) // 10**6, len(plain), stacks, tags, headers, profile_id,
                   time.time())


def error(status, code, message):
    return status, json.dumps(dict(code=code or "unknown", message=message)), {}


class Server(stand_in.Server):
    def __init__(self, tls=None):
        super().__init__(tls)
        self.has_push_api = True
        self.is_atomic = False  # older versions take all of a request's series or none
        self.flush = 0  # version 2 answers only after this many seconds
        self.rate, self.burst = 4 << 20, 2 << 20
        self.max_age = 3600
        self.check = lambda profile: None  # may raise a Refusal
        self.refusals = []  # of what no server would take
        self.stored = {}
        self.repeats = self.rate_limited = 0
        self.tokens, self.refill_time = self.burst, time.monotonic()

    def limit_rate(self, size):
        now = time.monotonic()
        self.tokens = min(self.burst, self.tokens + self.rate * (now - self.refill_time))
        self.refill_time = now
        self.rate_limited += size > self.tokens
        require(size <= self.tokens, "push rate limit exceeded", "resource_exhausted")
        self.tokens -= size

    def validate(self, pairs, body, headers, profile_id=None):
        plain = gzip.decompress(body)
        self.limit_rate(len(plain))
        try:
            profile = parse_profile(pairs, plain, headers, profile_id)
        except Refusal as refusal:
            self.refusals.append(refusal.args)
            raise
        require(-600 < time.time() - profile.time / 1000 < self.max_age,
                f"profile with labels '{quoted(profile.labels)}' is outside of ingestion window")
        self.check(profile)
        return profile

    def store(self, profile):
        """Profiles with one series and one time pass for replicas, and one is kept."""
        key = quoted(profile.labels), profile.type, profile.time
        first = self.stored.setdefault(key, profile)
        self.repeats += first is not profile
        if (first.id, first.stacks) != (profile.id, profile.stacks):
            self.refusals.append(("a different profile passes for a replica", key))

    def push(self, request):
        if request.headers["Content-Type"] != "application/proto":
            return 415, "", {}
        taken, failures = [], []
        for index, series in enumerate(map(decode, decode(request.body)[1])):
            pairs = [(pair[1][0].decode(), pair[2][0].decode()) for pair in map(decode, series[1])]
            sample, = map(decode, series[2])
            profile_id = uuid.UUID(sample[2][0].decode())
            try:
                taken.append(self.validate(pairs, sample[1][0], request.headers, profile_id))
            except Refusal as refusal:
                failures.append((*refusal.args, f"index {index} and id {profile_id}"))
        for profile in [] if failures and self.is_atomic else taken:
            self.store(profile)
        time.sleep(self.flush if taken else 0)
        # Connect reports only the first error that has a code, without what wraps it.
        for code, message, _ in failures:
            if code:
                return error(STATUSES[code], code, message)
        if failures and self.is_atomic:
            return error(500, None, failures[0][1])
        if failures:
            return error(500, None, "; ".join(f"push series with {which} failed: {message}"
                                              for _, message, which in failures))
        return 200, "", {}

    def ingest(self, request, query):
        match = re.fullmatch(r"([\w./-]+)\{([^{}]*)\}", query["name"], re.ASCII)
        if not match or query["format"] != "pprof":
            self.refusals.append(("invalid query", query))
            return error(400, None, "name: invalid service name")
        pairs = [pair.partition("=")[::2] for pair in match[2].split(",") if pair]
        try:
            self.store(self.validate([*pairs, ("service_name", match[1])], request.body,
                                     request.headers))
        except Refusal as refusal:
            code, message = refusal.args
            return error(422, None, "pushing IngestInput-pprof failed push series with index 0 "
                                    f"and id  failed: {code or 'unknown'}: {message}")
        time.sleep(self.flush)
        return 200, "", {}

    def receive(self, request):
        url = urllib.parse.urlsplit(request.path)
        if url.path == PUSH_PATH and self.has_push_api:
            return self.push(request)
        if url.path == "/ingest":
            return self.ingest(request, dict(urllib.parse.parse_qsl(url.query)))
        return 404, "404 page not found", {}

    @property
    def profiles(self):
        return list(self.stored.values())

    def samples(self):
        return sum(count for profile in self.profiles for _, count, _ in profile.stacks)
