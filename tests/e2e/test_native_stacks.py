"""Whole and right stacks of native code, by both unwinders and through both viewers."""

import collections
import os
import re

import pytest

from harness import (TRUNCATED, WORKLOADS, assert_share, both_views, build_native, mixprof,
                     perf_samples, run, summary)

both_unwinders = pytest.mark.parametrize("unwind", ["bpf", "copy"])

# libc's own functions have names only where its debug symbols are installed.
LIBC = r"(?:(?:_|\[|pthread_|start|clone|thread_start|libc|ld-|linux-)[^;]*)"
MAIN = rf"_start;(?:{LIBC};)+main;repeat;"
THREAD = rf"(?:{LIBC};){{2}}"
HANDLER = rf"fault(;interrupted(;{LIBC};handler(;spin)?)?)?"

# What the workload's own functions may make of a stack. Where they are named, nothing else is.
SCENARIOS = {
    "calls": "calls(;middle(;inner(;spin)?)?)?",
    "threads": "threads(;run_threads)?",
    "vdso": "vdso",
    "plt": "plt",
    "signals": f"signals(;{HANDLER})?",
    "signal_returns": rf"signal_returns((;raise|;{LIBC})+;ignore)?",
    "no_return": "no_return(;ends_in_call(;never_returns(;spin)?)?)?",
    "odd_frames": "odd_frames(;(allocates|realigns)(;spin)?)?",
    "deep_500": "deep_500((;descend){500};spin|(;descend){0,500})",
    "deep_1000": "deep_1000((;descend){1000};spin|(;descend){0,1000})",
}
HARD_TO_COPY = {
    "large_frame": "large_frame(;spin)?",
    "alternate_stack": f"alternate_stack(;{HANDLER})?",
}
OWN_FUNCTIONS = set(re.findall(r"^FRAME .*?(\w+)\([^(]*(?:\(.*)?\n\{",
                               (WORKLOADS / "native_stacks.c").read_text(), re.M))


def workload(*flags, compiler="gcc"):
    return build_native("native_stacks.c", "-fno-builtin", *flags, compiler=compiler)


def record(unwind, *command, rate=1999, **options):
    mixprof("record", "-e", "cpu-clock", "-F", rate, "--unwind", unwind, "--", *command, **options)
    return both_views()


def own_part(stack):
    """The stack up to the workload's last function, as text."""
    last = max((place for place, name in enumerate(stack) if name in OWN_FUNCTIONS), default=-1)
    return ";".join(stack[:last + 1])


def is_right(stack, scenarios):
    known = f"{MAIN}({'|'.join(scenarios.values())})|{THREAD}worker(;{SCENARIOS['calls']})?"
    return bool(re.fullmatch(known, own_part(stack)))


def is_judged(stack):
    return stack[0] == TRUNCATED or bool(OWN_FUNCTIONS.intersection(stack) - {"main", "repeat"})


def assert_known(views, scenarios):
    for stacks in views:
        assert_share(stacks, lambda stack: is_right(stack, scenarios), 0.995, is_judged)
        for name in scenarios:
            marker = "worker" if name == "threads" else name
            assert_share(stacks, lambda stack: is_right(stack, scenarios), 0.98,
                         lambda stack: marker in stack, minimum=20)


def is_whole(stack):
    return stack[0] != TRUNCATED


def leaf_modules():
    return collections.Counter(sample.modules[-1] for sample in perf_samples() if sample.modules)


@both_unwinders
def test_known_stacks_are_exactly_right(unwind):
    views = record(unwind, workload(), 100, *SCENARIOS)
    assert_known(views, SCENARIOS)
    for stacks in views:
        for needed in ("labs@plt", "handler", "never_returns", "realigns", "allocates"):
            assert any(needed in stack for stack in stacks), needed
    assert any("vdso" in module for module in leaf_modules())


BUILDS = {
    "clang and lld": (("-fuse-ld=lld",), "clang"),
    "static": (("-static",), "gcc"),
    "frame pointers": (("-fno-omit-frame-pointer",), "gcc"),
    "only .debug_frame": (("-fno-asynchronous-unwind-tables", "-gz"), "gcc"),
    "no CFI": (("-fno-asynchronous-unwind-tables", "-g0"), "gcc"),
    "musl": (("-static",), "musl-gcc"),
}


@pytest.mark.parametrize("build", BUILDS)
def test_other_builds_give_the_same_stacks(build):
    flags, compiler = BUILDS[build]
    names = ["calls", "threads", "vdso", "plt", "signals", "no_return"]
    # Only CFI can describe a realigned frame.
    names += ["odd_frames"] if build != "no CFI" else []
    views = record("bpf", workload(*flags, compiler=compiler), 50, *names)
    assert_known(views, {name: SCENARIOS[name] for name in names})


def test_a_file_without_section_headers_unwinds(tmp_path):
    image = bytearray(workload().read_bytes())
    image[0x28:0x30] = bytes(8)  # e_shoff
    image[0x3c:0x40] = bytes(4)  # e_shnum, e_shstrndx
    program = tmp_path / "headless"
    program.write_bytes(image)
    program.chmod(0o755)
    for stacks in record("copy", program, 100, "calls", "plt"):
        assert_share(stacks, is_whole, 0.99)


@both_unwinders
def test_lazy_binding_has_whole_stacks(unwind):
    # With LD_BIND_NOT every call goes through the resolver.
    views = record(unwind, workload("-Wl,-z,lazy"), 300, "plt",
                   env={**os.environ, "LD_BIND_NOT": "1"})
    assert_known(views, {"plt": SCENARIOS["plt"]})
    assert "ld-linux" in leaf_modules().most_common(1)[0][0]


def test_threads_and_vforks_are_whole_from_their_first_instruction():
    for stacks in record("bpf", workload(), 150, "brief_threads", "vforks", rate=4999):
        assert_share(stacks, is_whole, 0.995)
        assert any("vforks" in stack for stack in stacks)


def test_cached_rules_cross_large_frames_and_alternate_stacks():
    for name, pattern in HARD_TO_COPY.items():
        for stacks in record("bpf", workload(), 700, name, rate=499):
            # Until the rules are cached, a stack may be cut but never wrong.
            assert_share(stacks, lambda stack: is_right(stack, {name: pattern}), 0.5, is_judged)
            assert_share(stacks, lambda stack: is_right(stack, {name: pattern}), 0.995,
                         lambda stack: is_judged(stack) and is_whole(stack))


def test_a_copy_that_cannot_cross_them_says_so():
    for stacks in record("copy", workload(), 100, *HARD_TO_COPY):
        assert_share(stacks, lambda stack: not is_whole(stack), 1, lambda stack: "spin" in stack)


@both_unwinders
@pytest.mark.sanitized
def test_exceptions_have_whole_stacks(unwind):
    # The last steps of a throw overwrite the saved registers, so those samples are cut. Their
    # share depends on the processor.
    for stacks in record(unwind, build_native("templates.cpp", compiler="g++"), "throw"):
        assert_share(stacks, lambda s: s[0] == "_start" and {"main", "main.cold"} & {*s},
                     0.99, lambda stack: any("_Unwind" in name for name in stack))


@both_unwinders
def test_a_context_has_a_root_of_its_own(unwind):
    for stacks in record(unwind, workload(), 100, "contexts"):
        assert_share(stacks, lambda stack: stack[:3] == ("__start_context", "coroutine", "spin"),
                     0.995, lambda stack: "spin" in stack)


@both_unwinders
def test_a_stripped_go_program_has_whole_named_stacks(unwind):
    run("go", "build", "-ldflags=-s -w", WORKLOADS / "goroutines.go")
    known = r"runtime.goexit;main.main.func.;main.worker(;main.middle(;main.leaf)?)?"
    for stacks in record(unwind, "./goroutines"):
        assert_share(stacks, lambda stack: re.fullmatch(known, ";".join(stack)),
                     0.98, lambda stack: stack[-1].startswith("main."))


def test_a_steady_workload_is_unwound_in_the_kernel_after_a_second():
    query = """with recursive n(i) as (select 1 union all select i + 1 from n)
        select sum(length(hex(i) || printf('%f', i))) from n"""
    mixprof("record", "-e", "cpu-clock", "-F", 999, "--unwind", "bpf", "--",
            "prlimit", "--cpu=3", "sqlite3", ":memory:", query, check=False)
    start = run("perf", "script", "-F", "time", "-G").stdout.split()[999].rstrip(":")
    report = summary("perf.data", "--time", f"{start},")
    print(f"{report['unwound_in_kernel']} of {report['samples']}")
    assert 1000 < report["samples"] < 2500
    assert report["unwound_in_kernel"] >= 0.95 * report["samples"]


QUERY = """create table t as with recursive n(i) as (select 1 union all select i + 1 from n
    where i < 100000) select i, hex(randomblob(8)) as text from n;
    create index by_text on t(text); select count(distinct substr(text, 1, 5)) from t;"""
SCRIPT = """import json, re, zlib
for i in range(12):
    text = json.dumps([{"key": n, "value": str(n * 0.5)} for n in range(5000)])
    zlib.compress(text.encode()), sorted(json.loads(text), key=str), re.findall("[0-9]+", text)"""
PROGRAMS = {
    "sqlite3": ("sqlite3", ":memory:", QUERY),
    "python3": ("/usr/bin/python3", "-c", SCRIPT),
    "gcc": ("gcc", "-O2", "-pthread", "-D_GNU_SOURCE", WORKLOADS / "native_stacks.c"),
}


def entry_offset(path):
    """The file offset of the program's entry point, which is how perf shows addresses."""
    text = run("readelf", "-lW", path).stdout
    entry = int(re.search(r"Entry point (\w+)", text)[1], 16)
    for fields in re.findall(r"LOAD +(\w+) (\w+) \w+ (\w+)", text):
        offset, address, size = (int(field, 16) for field in fields)
        if address <= entry < address + size:
            return entry - address + offset


@both_unwinders
@pytest.mark.parametrize("program", PROGRAMS)
def test_distribution_programs_reach_their_entry_points(program, unwind):
    for stacks in record(unwind, *PROGRAMS[program], rate=2999):
        assert_share(stacks, is_whole, 0.99)

    # These programs are stripped, so check where the outermost frame is and not what it is called.
    text = run("perf", "script", "--max-stack", 5000, "--no-inline", "-F", "ip,dso").stdout
    roots = collections.Counter(re.findall(r"(\w+) \((/.*)\)\n\n", text))
    entries = {path: entry_offset(path) for _, path in roots if TRUNCATED not in path
               and os.path.exists(path)}
    assert_share(roots, lambda root: 0 <= int(root[0], 16) - entries.get(root[1], -99) < 80, 0.99)


@both_unwinders
def test_openssl_assembly_has_whole_stacks(unwind):
    # These keep their frame address in memory or in a scratch register, even across calls.
    script = """
        head -c 30M /dev/zero | openssl sha512
        openssl genrsa 1024
        openssl speed -seconds 1 -bytes 8192 -evp aes-128-gcm
        head -c 30M /dev/zero | openssl enc -chacha20 -K $0$0 -iv $0 |
            openssl sha1
    """
    for stacks in record(unwind, "sh", "-ec", script, "5a" * 16, rate=1999):
        assert_share(stacks, is_whole, 0.99)
    assert sum(count for path, count in leaf_modules().items() if "libcrypto" in path) > 100
