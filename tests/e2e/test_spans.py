"""Samples tied to requests: OpenTelemetry's thread context, mixprof_span.h and Go's labels."""

import os
import re
import shutil
import struct
import sys
import time
from pathlib import Path
from subprocess import PIPE, CompletedProcess

import pytest

import installed
import test_go
from attaching import attach
from conditions import THOROUGH
from harness import (MIXPROF, ROOT, WORKLOADS, _built_path, assert_share, background, build_native,
                     mixprof, mixprof_stacks, perf_samples, run, wait_until)
from spans import assert_times, label_sets, labels_by_span

MILLISECONDS = 400 if THOROUGH else 25
EXPORT = "-Wl,--export-dynamic-symbol=otel_thread_ctx_v1"
SHARED = ("-shared", "-fPIC")
ON_X86 = os.uname().machine == "x86_64"
DESCRIPTORS = "-mtls-dialect=" + ("gnu2" if ON_X86 else "desc")
TRADITIONAL = "-mtls-dialect=" + ("gnu" if ON_X86 else "trad")
HOSTILE = "</script> \"a\\b\"=\x1b[2J\n;,"


def record(*arguments, pauses=(), path=Path("perf.data")):
    """A recorder can fall behind. So the workload pauses until the file has each text.

    None stands for a library that was only loaded, which leaves no trace in the file.
    """
    path.unlink(missing_ok=True)
    with background(MIXPROF, "record", "-e", "cpu-clock", "-F", 9999, "-m", "8M", "-o", path,
                    *arguments, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True) as recorder:
        for text in pauses:
            if text is None:
                time.sleep(1)
            wait_until(lambda: path.exists() and (text or "").encode() in path.read_bytes())
            print(file=recorder.stdin, flush=True)
        output, errors = recorder.communicate(timeout=240)
    assert recorder.returncode == 0, errors
    return CompletedProcess(arguments, 0, output, errors)


def executable(*flags, compiler="gcc"):
    return lambda: (build_native("spans.c", *flags, compiler=compiler), "requests", MILLISECONDS)


def server(*flags, compiler="gcc"):
    return build_native("spans.c", "-DONLY_SERVER", *SHARED, *flags, compiler=compiler)


def linked(*flags, compiler="gcc"):
    return lambda: executable("-DONLY_MAIN", "-Wl,--no-as-needed",
                              server(*flags, compiler=compiler), compiler=compiler)()


def loaded(*flags, compiler="gcc", main=("-DONLY_MAIN",)):
    """A library is read from the recorder's next round on.

    With glibc it is also read in a process that the recorder has yet to see, so that is made sure.
    """
    is_musl = compiler == "musl-gcc"
    unseen = () if is_musl else ("sh", "-c", 'kill -STOP $PPID && exec "$@"', "sh")
    return lambda: (*unseen, *executable(*main, compiler=compiler)(),
                    server(*flags, compiler=compiler), *["pause"] * is_musl)


def without_static_room(command):
    return lambda: ("env", "GLIBC_TUNABLES=glibc.rtld.optional_static_tls=0", *command())


def after_another(command):
    """The kernel has the walker of the first program for a while."""
    return lambda: (build_native("spans.c", EXPORT, "-s"), "exec", *command())


PLACES = {
    "stripped executable, after itself": after_another(executable(EXPORT, "-s")),
    "linked library, after an executable": after_another(linked(TRADITIONAL)),
    "loaded library, dynamic descriptor": without_static_room(loaded(DESCRIPTORS)),
}
if THOROUGH:
    PLACES |= {
        "stripped executable": executable(EXPORT, "-s"),
        "linked library": linked(TRADITIONAL),
        "executable that exports nothing": executable(),
        "executable by clang and lld": executable(EXPORT, "-s", "-fuse-ld=lld", compiler="clang"),
        "executable at a fixed address": executable(EXPORT, "-no-pie", "-s"),
        "static executable": executable("-static"),
        "static PIE": executable("-static-pie"),
        "static musl": executable("-static", compiler="musl-gcc"),
        "linked library, descriptor": linked(DESCRIPTORS),
        "linked library, initial exec": linked("-ftls-model=initial-exec"),
        "linked library, symbolic": linked("-Wl,-Bsymbolic"),
        "linked library, musl": linked(DESCRIPTORS, compiler="musl-gcc"),
        "loaded library": loaded(TRADITIONAL),
        "loaded library, static descriptor": loaded(DESCRIPTORS),
        "loaded library, musl": loaded(TRADITIONAL, compiler="musl-gcc"),
        "loaded library, musl, descriptor": loaded(DESCRIPTORS, compiler="musl-gcc"),
        "loaded library, executable's variable": loaded(
            TRADITIONAL, main=("-DONLY_MAIN", WORKLOADS / "span_pointer.c", EXPORT)),
        "loaded library, two variables": loaded(
            TRADITIONAL, main=("-DONLY_MAIN", WORKLOADS / "span_pointer.c")),
    }


# OpenTelemetry's thread context.

@pytest.mark.parametrize("place", PLACES)
def test_each_span_has_its_time(place):
    command = PLACES[place]()
    pauses = ["route\0/1\0"]
    if "exec" in command:
        pauses.insert(0, "route\0/15\0")
    if "pause" in command:
        pauses.insert(0, None)
    result = record(*command, pauses=pauses)
    assert_times(result.stdout, range(1, 10))
    labels = labels_by_span()
    for span in range(1, 10):
        assert labels[span] == {"trace_id": f"{0xabcdef:016x}{span:016x}",
                                "span_id": f"{span:016x}", "method": "GET", "route": f"/{span}"}
    assert "its spans" not in result.stderr


def test_a_thread_that_outlives_main_keeps_its_span_when_the_recorder_is_behind():
    # The workload waits for a line after its first span. The recorder is the shell's parent.
    script = '{ read -r _; kill -STOP $PPID; echo; } | "$@"; kill -CONT $PPID'
    result = record("sh", "-c", script, "sh", *executable(EXPORT, "-s")(), pauses=["route\0/1\0"])
    assert_times(result.stdout, [9])


@pytest.fixture(scope="module")
def traced_python(tmp_path_factory):
    path = tmp_path_factory.mktemp("python") / "perf.data"
    library = build_native("span_pointer.c", *SHARED)
    return path, record("--label", "env=prod", sys.executable, WORKLOADS / "python_spans.py",
                        library, pauses=(str(library), "key031"), path=path)


def own_labels(path, span):
    labels = labels_by_span(path)[span]
    assert labels.pop("env") == "prod"
    assert (labels.pop("trace_id"), labels.pop("span_id")) == (f"{span:032x}", f"{span:016x}")
    return labels


def test_python_has_both_its_frames_and_its_spans(traced_python):
    path, result = traced_python
    assert_times(result.stdout, (1, 2), path)
    assert_share(mixprof_stacks(path, "--label", f"span_id={2:016x}"),
                 lambda stack: re.search("handle_request.*;py::spin", ";".join(stack)), 0.99)
    assert own_labels(path, 1) == {"route": "/cart"}


def test_records_are_read_as_specified(traced_python):
    path, result = traced_python
    assert own_labels(path, 2) == {"route": "/new", "user": "ann"}
    assert 3 not in label_sets(path)
    assert {"env": "prod", "route": "/untraced"} in [row["labels"] for row in label_sets(path)[0]]
    assert own_labels(path, 6) == {"user": "bob"}
    assert "no names for their keys" in result.stderr


def test_no_other_bytes_reach_the_file(traced_python):
    script = mixprof("script", "-i", traced_python[0], "-F", "+labels").stdout
    assert "user=bob" in script and "SECRET" not in script


def test_a_target_cannot_set_keys_that_have_a_meaning(traced_python):
    renamed = ("service", "pod", "pid", "type", "env", "service_name", "__name__")
    assert own_labels(traced_python[0], 4) == {
        "a_b_c": "forged", **{f"exported_{key}": "forged" for key in renamed}}


def test_hostile_labels_stay_text_and_the_caps_hold(traced_python):
    path, result = traced_python
    assert own_labels(path, 5) == {re.sub("[=,]", "_", HOSTILE): HOSTILE, "k" * 128: "long key",
                                   "route": "a\ufffdb\ufffdc"}
    assert own_labels(path, 7) == {f"key{i:03}": "v" * 30 for i in range(32)}
    assert result.stderr.count("some of its labels are cut or left out") == 1
    assert "\x1b" not in mixprof("script", "-i", path, "-F", "+labels").stdout


def test_spans_reach_tables_pprof_and_perf(traced_python):
    path = traced_python[0]
    rows = label_sets(path)
    share = rows[1][0]["period"] / sum(row["period"] for span in rows.values() for row in span)
    table = mixprof("report", "-i", path, "--sort", "span_id").stdout
    shown = float(re.search(rf"([\d.]+)% +{1:016x}", table)[1])
    assert shown == pytest.approx(100 * share, abs=0.1)
    mixprof("report", "-i", path, "-o", "out.pprof")
    tags = run(installed.pprof(), "-symbolize=none", "-sample_index=samples", "-tags", "out.pprof")
    assert re.search(rf"\b{rows[1][0]['samples']}(\.0)? .*: {1:016x}\n", tags.stdout), tags.stdout
    assert len(perf_samples(path)) == sum(row["samples"] for span in rows.values() for row in span)


def test_waits_and_allocations_have_their_spans():
    program = build_native("spans.c")
    record("--off-cpu", "-e", "alloc/period=1/", program, "waits",
           pauses=(str(program), "route\0/2\0"))
    waits = label_sets("perf.data", "-e", "offcpu-time")
    assert sum(row["period"] for row in waits[1]) >= 0.95 * 200e6
    assert waits[1][0]["labels"]["route"] == "/1"
    allocated, = label_sets("perf.data", "-e", "alloc")[2]
    assert (allocated["samples"], allocated["labels"]["type"]) == (1000, "malloc")


def test_a_running_process_has_its_spans_from_the_first_sample():
    with background(build_native("spans.c", EXPORT, "-s"), "many", 1, 10 ** 9) as process:
        wait_until(lambda: "OTEL_CTX" in open(f"/proc/{process.pid}/maps").read())
        attach(process.pid, 0.1)
    assert list(label_sets()) == [1]


def peak_memory(count, microseconds):
    """The recorder's, in bytes. The shell is its child."""
    result = record("sh", "-c", '"$@" && grep VmHWM /proc/$PPID/status', "sh",
                    build_native("spans.c"), "many", count, microseconds)
    return int(result.stdout.split()[1]) << 10


def test_distinct_spans_do_not_add_up_in_memory():
    count = 110000 if THOROUGH else 5000
    few = peak_memory(1, count * 150)
    many = peak_memory(count, 150)
    ids = set(re.findall(r"span_id=(\w+)", mixprof("script", "-F", "tid,labels").stdout))
    print(f"{few >> 10} KiB for one span, and {many >> 10} KiB for {len(ids)}")
    assert len(ids) > 0.95 * count
    assert many < few + (8 << 20)


def test_what_keeps_spans_from_being_read_is_said():
    result = record("--unwind", "copy", build_native("spans.c"), "many", 1, 30000)
    assert "its spans and labels are not read, as that needs BPF" in result.stderr
    result = record(build_native("spans.c", "-s"), "many", 1, 30000)
    assert f"link with {EXPORT}" in result.stderr
    assert list(label_sets()) in ([], [0])


# The header.

def test_the_header_publishes_what_is_specified():
    header, payload, span = map(bytes.fromhex, run(
        build_native("spans.c", EXPORT, "-s"), "context").stdout.split())
    signature, version, size, time, _ = struct.unpack("8sIIQQ", header)
    assert (signature, version, size) == (b"OTEL_CTX", 2, len(payload)) and time
    assert payload == (b"\x12\x2e\x0a\x1athreadlocal.schema_version\x12\x10\x0a\x0etlsdesc_v1_dev"
                       b"\x12\x36\x0a\x1dthreadlocal.attribute_key_map\x12\x15\x2a\x13"
                       b"\x0a\x08\x0a\x06method\x0a\x07\x0a\x05route")
    attributes = b"\0\3GET\1\2/4"
    assert span == (struct.pack(">QQQBB", 0xabcdef, 0x1234, 0x1234, 1, 1)
                    + struct.pack("H", len(attributes)) + attributes)


@pytest.mark.parametrize("compiler", [("gcc", "-std=gnu99"), ("clang++", "-xc++", "-std=c++11")])
def test_the_example_builds_with_a_second_file(compiler):
    shutil.copy(ROOT / "userspace/include/mixprof_span.h", ".")
    with open("second.c", "w") as source:
        source.write("#include <mixprof_span.h>\n")
    run(*compiler, "-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Werror", "-I.",
        ROOT / "examples/spans.c", "second.c", EXPORT, "-o", "spans")
    assert re.search(r" TLS +WEAK .* otel_thread_ctx_v1\n", run("readelf", "-W", "--dyn-syms",
                                                                "spans").stdout)


# Go.

GO_BUILDS = {"stripped": ("-ldflags=-s -w",)}
if THOROUGH:
    GO_BUILDS |= {**test_go.BUILDS, "not optimised": ("-gcflags=all=-N -l",), "without cgo": ()}


def build_go(version, kind):
    sources = [WORKLOADS / "go_labels.go", WORKLOADS / "go_labels_cgo.go"]
    has_cgo = kind != "without cgo"
    output = _built_path(sources[0], (version, kind))
    run(test_go.go(version), "build", *GO_BUILDS[kind], "-o", output, *sources[:1 + has_cgo],
        env=test_go.settings(CGO_ENABLED=str(int(has_cgo))))
    return output


@pytest.mark.parametrize("kind", GO_BUILDS)
@pytest.mark.parametrize("version", test_go.VERSIONS)
def test_each_goroutine_has_its_labels(version, kind):
    result = record(build_go(version, kind), MILLISECONDS, pauses=["exported_service"])
    assert_times(result.stdout, range(1, 10 if kind == "without cgo" else 11))
    labels = labels_by_span()
    assert labels[1] == {"span_id": f"{1:016x}", "route": "/1"}
    assert len(label_sets()[9]) == 1
    assert labels[9] == {"span_id": f"{9:016x}", "route": "/9",
                         **{f"tag{i}": str(i) for i in range(25)}}
    assert labels[11] == {"span_id": f"{11:016x}", "route": "/11", "exported_service": "forged",
                          "long": "€" * 85}
    assert max(len(row["labels"]) for rows in label_sets().values() for row in rows) == 32
    assert "some of its labels are cut or left out" in result.stderr
