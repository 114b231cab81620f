"""Input past a stated limit gets a clear refusal, with little memory and little CPU time."""

import gzip
import os
import resource
import struct
from pathlib import Path

import pytest

from harness import ROOT, build_native, mixprof, run

MEMORY_CAP = 64 << 20
CPU_SECONDS = 10
ATTR = struct.pack("<IIQQQ", 1, 64, 0, 1000, 0x23).ljust(64, b"\0")  # ip, tid and callchain
PIPE_HEADER = b"PERFILE2" + struct.pack("<Q", 16)
MMAP, SAMPLE, HEADER_ATTR, COMPRESSED = 1, 9, 64, 81


def capped(*arguments):
    def set_limits():
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))

    return mixprof(*arguments, check=False, preexec_fn=set_limits)


def record(kind, body):
    return struct.pack("<IHH", kind, 2, 8 + len(body)) + body


def sample(chain, depth=None):
    return record(SAMPLE, struct.pack(f"<QIIQ{len(chain)}Q", chain[0], 7, 7, depth or len(chain),
                                      *chain))


def pipe(*records):
    return PIPE_HEADER + record(HEADER_ATTR, ATTR) + b"".join(records)


def file_header(attrs_size, ids_size=0):
    return (b"PERFILE2" + struct.pack("<6Q", 104, 80, 104, attrs_size, 184, 8).ljust(96, b"\0")
            + ATTR + struct.pack("<2Q", 0, ids_size))


def nettrace_with_huge_block():
    trace = next((ROOT / "tests/fuzz/seeds/nettrace").iterdir()).read_bytes()
    return trace[:trace.index(b"MetadataBlock\6") + 14] + struct.pack("<I", 1 << 30)


@pytest.mark.parametrize("start, message", [
    (lambda: file_header(80 * 1000000), "1000000 events, and mixprof reads at most 64"),
    (lambda: pipe(record(HEADER_ATTR, ATTR) * 64), "more events than the 64"),
    (lambda: file_header(80, 1 << 30), "more than 64 MB of event ids"),
    (lambda: gzip.compress(bytes(1 << 23)) * 2000, "limit of 900 times its size"),
], ids=["events", "events-in-a-pipe", "section", "gzip"])
def test_a_file_past_a_limit_is_refused(start, message):
    Path("perf.data").write_bytes(start())
    os.truncate("perf.data", 4 << 30)
    result = capped("report")
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr and result.stderr.count("\n") == 1


@pytest.mark.parametrize("start, status, message", [
    (lambda: pipe(sample([1], depth=1 << 40)), 0, "damaged at offset 88"),
    (lambda: pipe(record(COMPRESSED, b"\x28\xb5\x2f\xfd\0\xa0\0\0")), 0, "too much memory"),
    (nettrace_with_huge_block, 0, "a block"),
], ids=["depth", "zstd-window", "nettrace-block"])
def test_a_record_past_a_limit_is_named(start, status, message):
    Path("perf.data").write_bytes(start())
    os.truncate("perf.data", 4 << 30)
    result = capped("report")
    assert result.returncode == status and message in result.stderr.splitlines()[0]


@pytest.mark.parametrize("name, start, message", [
    ("jit-7.dump", struct.pack("<6I2Q2IQ", 0x4A695444, 1, 40, 62, 0, 7, 0, 0, 0, 1 << 30, 0),
     "64 M"),
    ("perf-7.map", b"1000 10 " + b"x" * 100000 + b"\n", "line 1"),
], ids=["jitdump", "perf-map"])
def test_jit_names_past_a_limit_are_left_out_with_a_note(name, start, message):
    Path(name).write_bytes(start)
    path = os.path.abspath(name) if "jit" in name else "//anon"
    mapping = struct.pack("<IIQQQ", 7, 7, 0x1000, 0x1000, 0) + path.encode().ljust(512, b"\0")
    Path("perf.data").write_bytes(pipe(record(MMAP, mapping), sample([0x1000])))
    result = capped("report")
    assert result.returncode == 0
    assert any(name in line and message in line for line in result.stderr.splitlines()), result


@pytest.mark.parametrize("flags, message", [
    (["--max-stack", "4097"], "4096"), (["-e", ",".join(["cs"] * 65)], "64"),
], ids=["depth", "events"])
def test_flags_past_a_limit_are_refused_before_the_command_starts(flags, message):
    result = capped("record", *flags, "--", "touch", "started")
    assert result.returncode == 2 and message in result.stderr and not os.listdir()


@pytest.mark.parametrize("flags", [["-g"], ["-g", "callee"], ["-o", "a.html"], ["-o", "a.pprof"]],
                         ids=" ".join)
def test_the_deepest_stacks_that_a_record_holds_are_shown(flags):
    chain = list(range(1, 8188))
    Path("perf.data").write_bytes(pipe(*(sample(chain[skip:]) for skip in range(0, 8000, 400))))
    result = capped("report", *flags)
    assert result.returncode == 0 and "20 samples" in result.stderr


def test_more_samples_than_an_mlpd_file_can_list_are_refused():
    Path("many.folded").write_text("main;work 5005005005\n")
    result = mixprof("report", "-i", "many.folded", "-o", "out.mlpd", check=False)
    assert result.returncode == 1 and "at most 100000000" in result.stderr
    assert not Path("out.mlpd").exists()


def test_memory_follows_stacks_and_running_out_is_said():
    generator = build_native("many_stacks.c")
    run(generator, "perf.data", 250000, 1000)
    assert os.path.getsize("perf.data") > MEMORY_CAP
    lines = capped("report", "--format", "folded", "--weight", "samples").stdout.splitlines()
    assert len(lines) == 1000 and all(line.endswith(" 250") for line in lines)

    run(generator, "perf.data", 250000, 250000)
    result = capped("report", "--format", "folded")
    os.unlink("perf.data")
    assert (result.returncode, result.stdout) == (1, "") and "out of memory" in result.stderr
