"""A tracer that follows OpenTelemetry's specifications by itself, and also misuses them.

Usage: python_spans.py LIBRARY, where that is built from span_pointer.c. It waits for a
byte of input before its first request, and after its last.
"""

import ctypes
import mmap
import os
import struct
import sys
import time

HOSTILE = "</script> \"a\\b\"=\x1b[2J\n;,"
attach = ctypes.CDLL(sys.argv[1]).attach
memfd = os.memfd_create("OTEL_CTX")
os.ftruncate(memfd, 32)
context = mmap.mmap(memfd, 32, mmap.MAP_PRIVATE)
keys, payloads = [], []


def field(number, contents):
    size, length = len(contents), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + contents


def pair(key, value):
    return field(1, key) + field(2, value)


def publish():
    names = field(5, b"".join(field(1, field(1, key.encode())) for key in keys))
    payloads.append(field(1, field(1, pair(b"service.name", field(1, b"shop"))))
                    + field(2, pair(b"threadlocal.schema_version", field(1, b"tlsdesc_v1_dev")))
                    + field(2, pair(b"threadlocal.attribute_key_map", names)))
    address = ctypes.cast(payloads[-1], ctypes.c_void_p).value
    context[:] = struct.pack("8sIIQQ", b"OTEL_CTX", 2, len(payloads[-1]), len(payloads), address)


def attribute(key, value):
    if key not in keys:
        keys.append(key)
        publish()
    return bytes([keys.index(key), len(value)]) + value


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(300))


def handle_request(number, attributes=b"", valid=1, after=b"", seconds=0.03):
    ids = number.to_bytes(16, "big") + number.to_bytes(8, "big")
    record = ids + struct.pack("BBH", valid, 1, len(attributes)) + attributes + after
    attach(record)
    start, cpu_start = time.monotonic_ns(), time.thread_time_ns()
    spin(seconds)
    print(number, os.getpid(), start, time.monotonic_ns(), time.thread_time_ns() - cpu_start)
    attach(None)


spin(0.02)
os.read(0, 1)
handle_request(1, attribute("route", b"/cart"), seconds=0.1)
handle_request(2, attribute("route", b"old") + attribute("user", b"ann")
               + attribute("route", b"/new"), after=attribute("route", b"SECRET"), seconds=0.2)
handle_request(3, attribute("route", b"SECRET"), valid=2)
handle_request(0, attribute("route", b"/untraced"))
handle_request(4, b"".join(attribute(key, b"forged") for key in (
    "service", "pod", "pid", "type", "env", "span_id", "service_name", "__name__", "a=b,c")))
handle_request(5, attribute(HOSTILE, HOSTILE.encode()) + attribute("route", b"a\0b\xffc")
               + attribute("k" * 10000, b"long key"))
handle_request(6, bytes([200, 6]) + b"SECRET" + attribute("user", b"bob") + b"\0\xffSECRET")
handle_request(7, b"".join(attribute(f"key{i:03}", b"v" * 30) for i in range(100)), seconds=0.2)
os.read(0, 1)
