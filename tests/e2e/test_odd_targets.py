"""Odd processes beside a healthy one. They may spoil their own samples, and nothing else.

A case is a context manager that prepares files and yields a list of Odd. Add it to CASES.
"""

import collections
import contextlib
import os
import re
import shlex
import shutil
import struct
import subprocess
import zlib
from pathlib import Path

import pytest

import fuse_server
from harness import (MIXPROF, assert_share, build_native, mixprof, mixprof_stacks, perf_samples,
                     run, summary)

FREQUENCY = 499
HEALTHY_SECONDS = 1
# The agent's default cap.
MEMORY_CAP = 384 << 20
PROGBITS = 1

# `command` runs until it is killed. `warning` is a pattern for the one notice about its process,
# or None if there must be none.
Odd = collections.namedtuple("Odd", "command warning")


def until_it_has_run(pid, ticks):
    """Shell code that waits, for half a minute at most, for that much time in user mode."""
    return (f"for i in $(seq 300); do read -r _ _ _ _ _ _ _ _ _ _ _ _ _ t _ </proc/{pid}/stat && "
            f"[ $t -lt {ticks} ] || break; sleep 0.1; done")


def record_with_peak_memory(*command):
    recorder = subprocess.Popen(["timeout", "-s", "KILL", "200", MIXPROF, "record", "-e",
                                 "cpu-clock", "-F", str(FREQUENCY), "--", *command])
    _, status, usage = os.wait4(recorder.pid, 0)
    recorder.returncode = os.waitstatus_to_exitcode(status)
    assert recorder.returncode == 0
    return usage.ru_maxrss << 10


def assert_within_memory_cap(peak_memory):
    # A sanitizer's own memory would be counted too.
    assert peak_memory < MEMORY_CAP or MIXPROF.parent.name != "build"


def record_beside_healthy(odd_ones):
    """Returns the pid of the healthy process, those of the odd ones, and mixprof's peak memory."""
    lines = [f"nice {shlex.join(map(str, odd.command))} >/dev/null & echo $! >>odd.pids"
             for odd in odd_ones]
    lines += [f"{build_native('steady.c')} {HEALTHY_SECONDS} >/dev/null &",
              "echo $! >healthy.pid", "wait $!",
              f"for pid in $(cat odd.pids); do {until_it_has_run('$pid', 3)}; done",
              "kill -9 $(cat odd.pids)", "wait"]
    Path("odd.pids").touch()
    Path("script").write_text("\n".join(lines) + "\n")
    peak_memory = record_with_peak_memory("sh", "script")
    return (int(Path("healthy.pid").read_text()),
            [int(pid) for pid in Path("odd.pids").read_text().split()], peak_memory)


def assert_only_their_own_samples_suffer(odd_ones):
    healthy, pids, peak_memory = record_beside_healthy(odd_ones)
    whole = summary()
    assert whole["lost"] == 0
    own = summary("perf.data", "--pid", healthy)
    assert own["samples"] >= 0.9 * FREQUENCY * HEALTHY_SECONDS
    assert_share(mixprof_stacks("perf.data", "--pid", healthy), is_whole_and_named, 0.98)
    assert_within_memory_cap(peak_memory)

    def notices_about(pid):
        return [notice for notice in whole["notices"] if f"(pid {pid})" in notice]

    assert notices_about(healthy) == []
    for odd, pid in zip(odd_ones, pids, strict=True):
        notices = notices_about(pid)
        assert len(notices) == bool(odd.warning), (odd, whole["notices"])
        assert not odd.warning or re.search(odd.warning, notices[0])


def is_whole_and_named(stack):
    return stack[0] == "_start" and {"heavy", "light", "both", "clock"} & set(stack)


def copy_of_steady(path, *flags):
    Path(path).parent.mkdir(exist_ok=True)
    return Path(shutil.copy(build_native("steady.c", *flags), path)).resolve()


def replace_section(path, name, contents, flags=0, size=None, kind=None):
    """Appends the contents, and points the section at them. The rest of `size` is a hole."""
    index = re.search(rf"\[ *(\d+)\] {name} ", run("readelf", "-SW", path).stdout)[1]
    image = bytearray(path.read_bytes())
    header = struct.unpack_from("Q", image, 40)[0] + 64 * int(index)
    image += bytes(-len(image) % 8)
    struct.pack_into("4Q", image, header + 8, flags, 0, len(image), size or len(contents))
    if kind:
        struct.pack_into("I", image, header + 4, kind)
    path.write_bytes(image + contents)
    os.truncate(path, len(image) + (size or len(contents)))


def deflated_zeros(size, step=16 << 20):
    packer = zlib.compressobj(9, wbits=-15)
    block = packer.compress(bytes(step)) + packer.flush(zlib.Z_FULL_FLUSH)
    checksum = struct.pack(">HH", size % 65521, 1)
    return b"\x78\xda" + block * (size // step) + packer.flush() + checksum


@contextlib.contextmanager
def stalled_fuse_mount():
    program = copy_of_steady("served/stalled", "-Wl,--build-id=0x57a11ed0")
    with fuse_server.mounted(program.parent, "stalled-mount", stalls=lambda: True) as mount:
        yield [Odd([mount / program.name], "stalled is on a file system that is slow to answer")]


@contextlib.contextmanager
def debug_frame_of_4_gigabytes():
    program = copy_of_steady("inflating", "-fno-asynchronous-unwind-tables")
    size = (4 << 30) - (16 << 20)
    replace_section(program, ".debug_frame",
                    struct.pack("IIQQ", 1, 0, size, 8) + deflated_zeros(size), flags=0x800)
    yield [Odd([program], r"not using the \.debug_frame of .*inflating, which needs more memory")]


@contextlib.contextmanager
def symbol_table_of_10_gigabytes():
    program = copy_of_steady("many-symbols", "-Wl,--build-id=0x5e7b0150")
    replace_section(program, ".symtab", b"", size=10 << 30)
    yield [Odd([program], r"not using the \.symtab of")]


@contextlib.contextmanager
def note_of_10_gigabytes():
    program = copy_of_steady("long-note", "-Wl,--build-id=0x10960760")
    replace_section(program, ".note.gnu.property", b"", size=10 << 30)
    yield [Odd([program], None)]


def original_and_forgery():
    """Two programs with one build-id and layout. The second calls heavy() "forged"."""
    original = copy_of_steady("original", "-Wl,--build-id=0xc091ed00")
    run("objcopy", "--redefine-sym", "heavy=forged", original, "forgery")
    return original, original.with_name("forgery")


@contextlib.contextmanager
def copied_build_id():
    """A container runs the original, and then the forgery at the same path."""
    original, forgery = original_and_forgery()
    yield [Odd(["unshare", "-m", "sh", "-c",
                f"{original} 0.05; mount --bind {forgery} {original}; exec {original}"],
               "has the same build-id as")]


@contextlib.contextmanager
def distinct_unwind_rules():
    # In one huge function, each lookup is slow as well.
    yield [Odd([build_native("many_rules.c", f"-DFUNCTIONS={functions}")], "unwind rules.*share")
           for functions in (1000, 1)]


def odd_jit(mode, warning):
    return Odd([build_native("odd_jit.c"), mode], warning)


@contextlib.contextmanager
def code_outside_user_space():
    yield [odd_jit("top", "refusing 'top' at 0xfffffffffffff100")]


@contextlib.contextmanager
def sparse_jitdumps():
    yield [odd_jit("sparse", "records of over 1 MiB"), odd_jit("hole", "unwritten")]


@contextlib.contextmanager
def huge_unwind_records():
    yield [odd_jit("unwind", "records of over 1 MiB")] * 50


@contextlib.contextmanager
def floods_of_code():
    try:
        yield [odd_jit(mode, "faster than they can be read") for mode in ("map", "hook")]
    finally:
        for path in [*Path().glob("perf-*.map"), *Path().glob("mixprof-*.events")]:
            path.unlink()


CASES = [
    code_outside_user_space,
    sparse_jitdumps,
    huge_unwind_records,
    floods_of_code,
    distinct_unwind_rules,
    stalled_fuse_mount,
    debug_frame_of_4_gigabytes,
    symbol_table_of_10_gigabytes,
    note_of_10_gigabytes,
    copied_build_id,
]


@pytest.mark.thorough
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_an_odd_process_spoils_only_its_own_samples(case):
    with case() as odd_ones:
        assert_only_their_own_samples_suffer(odd_ones)


def test_all_odd_processes_at_once():
    with contextlib.ExitStack() as stack:
        assert_only_their_own_samples_suffer(
            [odd for case in CASES for odd in stack.enter_context(case())])


def test_a_huge_table_of_names_of_another_type_is_not_loaded():
    program = copy_of_steady("long-names", "-g", "-fno-asynchronous-unwind-tables")
    replace_section(program, ".dynstr", b"", size=450 << 20, kind=PROGBITS)
    assert_within_memory_cap(record_with_peak_memory(program, "0.2"))
    assert_share(mixprof_stacks(), is_whole_and_named, 0.8)


RECORD = ("record", "-e", "cpu-clock", "-F", FREQUENCY)
FOR_A_SECOND = "prlimit --cpu=1"


@pytest.mark.parametrize("forgery_first", [True, False])
@pytest.mark.parametrize("how", ["container", "renamed"])
def test_a_copied_build_id_chooses_no_other_process_names(how, forgery_first):
    programs = original_and_forgery()[::-1 if forgery_first else 1]
    Path("program").touch()
    place = {"container": "unshare -m sh -c 'mount --bind {} program; exec {} ./program'",
             "renamed": "mv {} program; {} ./program"}[how]
    mixprof(*RECORD, "--", "sh", "-c", "".join(
        f"{place.format(program, FOR_A_SECOND)} & echo $! >{program.name}.pid; wait;"
        for program in programs))
    samples = perf_samples()
    for name, own, other in (("original", "heavy", "forged"), ("forgery", "forged", "heavy")):
        pid = int(Path(f"{name}.pid").read_text())
        by_perf = collections.Counter(s.stack for s in samples if s.pid == pid)
        # perf reads the first file by its path, where the second has taken its place.
        perf_can_tell = how == "container" or name == programs[1].name
        for stacks in [mixprof_stacks("perf.data", "--pid", pid)] + [by_perf] * perf_can_tell:
            assert_share(stacks, lambda stack: own in stack, 0.5)
            assert not any(other in stack for stack in stacks)


def test_a_program_on_a_healthy_fuse_mount_has_whole_named_stacks():
    program = copy_of_steady("served/program")
    run("objcopy", "--only-keep-debug", program, "served/program.debug")
    run("objcopy", "--strip-all", "--add-gnu-debuglink=served/program.debug", program)
    with fuse_server.mounted(program.parent, "mount") as mount:
        mixprof(*RECORD, "--", "sh", "-c", f"{FOR_A_SECOND} {mount}/program; true")
        assert summary()["notices"] == []
        assert "steady.c" in mixprof("report", "--sort", "srcline").stdout
    assert_share(mixprof_stacks(), is_whole_and_named, 0.95)


def test_a_file_system_that_answers_late_gives_names_from_then_on():
    program = copy_of_steady("served/program")
    with fuse_server.mounted(program.parent, "mount", lambda: not Path("go").exists()) as mount:
        Path("script").write_text(
            f"{mount}/program 2 & {until_it_has_run('$!', 70)}; touch go; wait")
        mixprof(*RECORD, "--", "sh", "script")
    stacks = mixprof_stacks("perf.data", "--comm", "program")
    assert_share(stacks, is_whole_and_named, 0.4)
    assert len(summary()["notices"]) == 1


def test_a_map_on_a_fuse_mount_is_followed_after_it_is_rewritten():
    Path("served").mkdir()
    write = "sed -n 's/-.* r.xp .* 0 *$/ 100 {}/p' /proc/$$/maps >served/perf-$$.map"
    Path("script").write_text(
        f"exec 9<{build_native('tiny_jit.c')}; mount --bind mount /tmp\n"
        "touch served/perf-$$.map\n"
        f"({until_it_has_run('$$', 5)}; {write.format('old')}\n"
        f"{until_it_has_run('$$', 70)}; {write.format('rewritten')}) &\n"
        "exec /proc/self/fd/9 a 0 1400\n")
    with fuse_server.mounted("served", "mount"):
        mixprof(*RECORD, "--", "unshare", "-m", "sh", "script")
    assert {"old", "rewritten"} <= {stack[-1] for stack in mixprof_stacks()}
