"""Names and stacks stay right with very many processes, mappings and JIT methods."""

import os
import re

import pytest

from harness import TRUNCATED, assert_share, both_views, build_native, mixprof, summary


def record(kind, count):
    output = mixprof("record", "-e", "cpu-clock", "--", build_native("crowds.c"), kind, count)
    report = summary()
    assert report["unnamed"] <= 0.01 * report["samples"]
    return output.stdout


def assert_spins_under(*callers):
    known = ";".join(("_start;.*;main", *callers))
    for stacks in both_views():
        assert_share(stacks, lambda stack: re.match(known, ";".join(stack)), 0.995,
                     lambda stack: "spin" in stack)
        assert_share(stacks, lambda stack: stack[0] != TRUNCATED, 0.99)


def test_2000_processes():
    record("processes", 2000)
    assert_spins_under("processes", "spin")


@pytest.mark.alone
def test_50000_mappings():
    record("mappings", 50_000)
    assert_spins_under("mappings", "call_even", "spin")


def test_a_million_methods():
    os.unlink(f"/tmp/perf-{int(record('methods', 1_000_000))}.map")

    def agrees_with_its_caller(stack):
        place = next(i for i, name in enumerate(stack) if name.startswith("Generated."))
        # A map has no code in it, so the callers are lost once the process has gone.
        return stack[place - 1] in (TRUNCATED, "call_" + stack[place].split(":")[1])

    for stacks in both_views():
        assert_share(stacks, agrees_with_its_caller, 1,
                     lambda stack: "Generated." in "".join(stack), minimum=20)
