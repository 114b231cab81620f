"""Writes a recording byte by byte from docs/recordings.md, with any numbers that a test wants."""

import struct
from pathlib import Path

STREAM, MODULE, SYMBOL, EVENT, END, LABELS = range(1, 7)
PERF_EVENT, OFF_CPU, WALL_CLOCK, ALLOCATION, LOCK, EXCEPTION = range(6)
OCCURRENCES, CYCLES, NANOSECONDS, BYTES = range(4)
TEXT, NUMBER = 1, 2
CONTINUES_WAIT = 1 << 6
PID, BASE = 100, 0x10000000
FUNCTIONS = ("main", "parse", "draw")

# From linux/perf_event.h and perf's own records.
COMM, SAMPLE, MMAP2, CGROUP, ATTR, EVENT_UPDATE = 3, 9, 10, 19, 64, 78
SAMPLE_TYPE = 0x10000 | 0x1 | 0x2 | 0x4 | 0x80 | 0x100 | 0x20 | 0x200000
SAMPLE_ID_ALL = 1 << 18
CONTEXT_USER = 2**64 - 512


def fields(*values):
    """Numbers as ULEB128, text with its NUL, and bytes as they are."""
    out = b""
    for value in values:
        if isinstance(value, int):
            while value >= 128:
                out, value = out + bytes([value & 127 | 128]), value >> 7
            value = bytes([value])
        out += value.encode() + b"\0" if isinstance(value, str) else value
    return out


def padded(data, already=0):
    return data + bytes(-(len(data) + already) % 8)


class HandMade:
    """One process with FUNCTIONS in one module, and one counter, in pipe format."""

    def __init__(self, name="alloc", kind=ALLOCATION, unit=BYTES, flags=0, role=0, module_kind=0,
                 cause=0, build_id=b"", first_entry=None, trailer=b"", anchor=(0, 0)):
        self.data, self.trailer, self.sets = b"PERFILE2" + struct.pack("<Q", 16), trailer, {}
        attr = struct.pack("<IIQQQQQ", 1, 128, 10, 1, SAMPLE_TYPE, 0, SAMPLE_ID_ALL)
        self.record(ATTR, attr.ljust(128, b"\0") + struct.pack("<Q", 1))
        if first_entry:
            self.entry(*first_entry)
        units = () if kind is None else (1, kind, unit)
        self.entry(STREAM, 0, *anchor, 1, "x86_64", "host", "6.1", 1, 0, flags, *units)
        self.record(EVENT_UPDATE, struct.pack("<QQ", 2, 1) + fields(name))
        self.entry(MODULE, 1, role, module_kind, cause, "/app", len(build_id), build_id, "/app", 0,
                   0)
        for index, function in enumerate(FUNCTIONS):
            self.entry(SYMBOL, 1, 16 * index, 16, function, "", 0, 0)
        self.side_band(COMM, struct.pack("<II", PID, PID) + fields("app"))
        self.side_band(MMAP2, struct.pack("<IIQQQ24xII", PID, PID, BASE, 4096, 0, 5, 2)
                       + fields("/app"), module=1)

    def record(self, kind, body):
        self.data += struct.pack("<IHH", kind, 2, 8 + len(padded(body))) + padded(body)

    def side_band(self, kind, body, module=0):
        self.record(kind, padded(body) + struct.pack("<IIQIIQ", PID, PID, 1, 0, module, 1))

    def entry(self, kind, *values):
        body = padded(fields(*values, self.trailer), 4)
        self.record(EVENT_UPDATE, b"mixprof\0" + struct.pack("<QQHH", 1, 1, kind, 4 + len(body))
                    + body)

    def cgroup(self, number, path):
        self.side_band(CGROUP, struct.pack("<Q", number) + fields(path))

    def sample(self, leaf, period, labels=(), cgroup=0, flags=0, truncation=0, time=None):
        """main() calls `leaf`. A label is a type, a key and a value."""
        packed = b"".join(fields(*label) for label in labels)
        if packed and packed not in self.sets:
            self.sets[packed] = len(self.sets) + 1
            self.entry(LABELS, self.sets[packed], len(packed), packed)
        address = BASE + 16 * FUNCTIONS.index(leaf)
        body = struct.pack("<QQIIQIHHQQQQQQ", 1, address, PID, PID, time or 10**9 + len(self.data),
                           0, flags, truncation, period, 3, CONTEXT_USER, address, BASE, cgroup)
        if packed or self.trailer:
            body += struct.pack("<Q", self.sets.get(packed, 0)) + self.trailer
        self.record(SAMPLE, body)

    def save(self, path="perf.data"):
        self.entry(END)
        Path(path).write_bytes(self.data)
        return path
