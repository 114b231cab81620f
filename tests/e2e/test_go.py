"""Go's stacks across its stack switches, and its names and lines without a symbol table."""

import collections
import functools
import os
import re

import pytest

import installed
import passive
from conditions import THOROUGH
from harness import (BUILD, TRUNCATED, WORKLOADS, _built_path, assert_share, both_views, mixprof,
                     mixprof_stacks, run)

SOURCE = WORKLOADS / "go_stacks.go"
VERSIONS = ["Debian's", *installed.versions("go")]
BUILDS = {
    "plain": (),
    "stripped": ("-ldflags=-s -w",),
    "stripped PIE by lld": ("-buildmode=pie", "-ldflags=-s -w -extldflags=-fuse-ld=lld"),
}

MAIN = "runtime.goexit;runtime.main;main.main"
GOROUTINE = r"runtime.goexit;main.main.\w+"
C = r"(?:c_\w+|_cgo_\w+|callBack|crosscall2|\[unknown\]|go_stacks\+\w+)"
CALL_C = rf"main._Cfunc_c_\w+;runtime.cgocall;runtime.asmcgocall(;{C})+"
RELAY = rf"main.relay;{CALL_C};runtime.cgocallback(;runtime.cgocallbackg1?)+;_cgoexp_\w+;" \
        "main.callBack"
# A stack that matches the first pattern somewhere must start with the second.
CASES = {
    "plain": ("main.plain;main.grind", f"{MAIN};main.plain;main.grind"),
    "system stack": ("runtime.callers.func1",
                     f"{MAIN};main.trace;(runtime.Callers;)?runtime.callers;runtime.systemstack;"),
    "vDSO": ("time.now;", f"{MAIN};main.clock;(time.Now;)?(time.runtimeNow;)?time.now;"),
    "growth": ("runtime.copystack",
               rf"{GOROUTINE};main.(grow(;main.dive)*|startRelay;.*);runtime.morestack;"),
    "500 deep": ("main.deep;main.grind", f"{MAIN}(;main.deep){{500}};main.grind"),
    "cgo": ("_Cfunc_c_outer;.*asmcgocall;", f"{MAIN};main.viaC;{CALL_C}"),
    "callbacks": ("main.callBack;main.grind",
                  f"{GOROUTINE};main.startRelay;{RELAY};{RELAY};main.grind"),
}


def go(version):
    return "go" if version == "Debian's" else installed.program(version, "go")


def settings(**more):
    return {**os.environ, "GOCACHE": str(BUILD / "go-cache"), "GOFLAGS": "-buildvcs=false",
            "GOTOOLCHAIN": "local", "GOPROXY": "off", "CGO_ENABLED": "1", "CC": "gcc", **more}


@functools.lru_cache(maxsize=None)
def build(version, *flags):
    output = _built_path(SOURCE, (version, flags))
    run(go(version), "build", *flags, "-o", output, SOURCE, env=settings())
    return output


def as_text(stacks):
    """Assembly functions have a suffix in the symbol table."""
    texts = collections.Counter()
    for stack, count in stacks.items():
        texts[(";".join(stack).replace(".abi0", ""),)] += count
    return texts


@pytest.mark.parametrize("kind", BUILDS if THOROUGH else ["stripped"])
@pytest.mark.parametrize("version", VERSIONS)
def test_stacks_cross_each_switch(version, kind):
    passive.sample(build(version, *BUILDS[kind]), seconds=1.5, flags=("-F", 2999))
    for stacks in both_views():
        assert_share(stacks, lambda stack: stack[0] != TRUNCATED, 0.99)
        for case, (chosen, expected) in CASES.items():
            print(case)
            assert_share(as_text(stacks), lambda text: re.match(expected, text[0]), 0.99,
                         lambda text: re.search(chosen, text[0]), minimum=20)

    calls = ("plain", "inlinedOuter", "inlinedInner", "grind")
    assert_share(as_text(mixprof_stacks("perf.data", "--inline")),
                 lambda text: text[0].startswith(";main.".join((MAIN, *calls))), 0.99,
                 lambda text: re.search("main.plain;.*main.grind", text[0]))
    script = mixprof("script", "--inline", "-F", "ip,sym,srcline").stdout
    source = SOURCE.read_text().splitlines()
    for name in calls:
        number = next(i for i, line in enumerate(source, 1) if line.endswith(f"line of {name}"))
        assert re.search(rf" main\.{name}.*\n +go_stacks.go:{number}\b", script), name


@pytest.mark.parametrize("version", VERSIONS if THOROUGH else VERSIONS[:1])
def test_go_vet_is_whole_and_named(version):
    mixprof("record", "-e", "cpu-clock", "-F", 1999, "--", go(version), "vet", "math",
            env=settings(GOCACHE=os.path.abspath("cache"), CGO_ENABLED="0"))
    stacks = mixprof_stacks()
    assert_share(stacks, lambda stack: stack[0] != TRUNCATED, 0.98)
    assert_share(stacks, lambda stack: not re.search(r"\b(go|vet|compile)\+0x", ";".join(stack)),
                 0.99)
