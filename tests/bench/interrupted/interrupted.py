"""Reads the clock under 30 frames for some seconds. Prints the nanoseconds that it lost between
readings, and its thread's CPU time meanwhile."""

import sys
import time

SHORTEST_GAP = 2000


def spin(length):
    lost = 0
    cpu = time.thread_time_ns()
    last = time.monotonic_ns()
    end = last + length
    while last < end:
        now = time.monotonic_ns()
        if now - last > SHORTEST_GAP:
            lost += now - last
        last = now
    print("lost", lost, time.thread_time_ns() - cpu)


def descend(depth, length):
    return descend(depth - 1, length) if depth else spin(length)


descend(28, int(sys.argv[1]) * 10**9)
