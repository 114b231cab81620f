"""Jitdumps and perf maps: the hard cases live, then files beside a recording that perf made."""

import collections
import contextlib
import gzip
import json
import os
import re
import secrets
import shlex
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

from attaching import attach
from conditions import needs
from harness import (MIXPROF, assert_share, background, both_views, build_native, mixprof,
                     mixprof_stacks, public_sample, run, summary)

RECORD = ("record", "-e", "cpu-clock", "-F", "1999")
# A /tmp of its own, so that the workload's maps go when it does. The working folder stays open.
PRIVATE_TMP = 'mount -t tmpfs tmpfs /tmp && {} exec "$0" "$@"'


def tiny_jit():
    return build_native("tiny_jit.c", "-fno-ipa-icf", "-fno-ipa-sra", "-fno-ipa-cp")


def isolated(*commands, setup="", unshare=("-m",)):
    """The program comes by descriptor, since it may itself lie under /tmp."""
    return ["sh", "-c", f'exec "$@" 9<{shlex.quote(str(tiny_jit()))}', "-", "unshare", *unshare,
            "sh", "-c", PRIVATE_TMP.format(setup), "/proc/self/fd/9", *commands]


def record(*commands, **options):
    return mixprof(*RECORD, "--", *isolated(*commands, **options)).stderr


def leaves_under(stacks, caller):
    """What `caller` called, apart from its clock, the parsing of its argument and their binding."""
    leaves = collections.Counter()
    for stack, count in stacks.items():
        if caller in stack[:-1] and not re.search("clock_gettime|strto|_dl_runtime_resolve",
                                                  ";".join(stack)):
            leaves[stack[stack.index(caller) + 1:][:1]] += count
    return leaves


def assert_named(at_least=0.97, views=None, **names):
    for stacks in views or both_views():
        for caller, name in names.items():
            assert_share(leaves_under(stacks, caller), lambda leaf: leaf == (name,), at_least)


def all_frames():
    return {frame for stacks in both_views() for stack in stacks for frame in stack}


@pytest.mark.parametrize("announce", [("map", "@0 20 alpha\n"),
                                      ("dump", 1, "marked", "load", 0, "alpha")])
def test_code_in_a_memfd_is_named(announce):
    record("memfd", *announce, "a", 0, 300)
    assert_named(run_a="alpha")


@pytest.mark.sanitized
def test_a_jitdump_gives_each_owner_of_an_address_its_samples():
    turns = ["load", 0, "alpha", "a", 0, 10, "load", 0, "beta", "b", 0, 10] * 12
    record("dump", 1, "marked", *turns)
    assert_named(0.99, run_a="alpha", run_b="beta")
    assert list(Path().glob("jit-*.dump")), "the user's file was removed"


def test_a_map_gives_each_owner_of_an_address_its_samples_and_admits_doubt():
    log = record("map", "@0 20 alpha\n", "a", 0, 900, "map", "@0 20 beta\n", "b", 0, 400)
    assert_named(0.9, run_a="alpha", run_b="beta")
    assert "ambiguous" in log


def test_a_method_keeps_its_name_when_its_region_grows():
    record("map", "@0 20 alpha\n", "a", 0, 300, "grow", "b", 0, 100)
    assert_named(run_a="alpha", run_b="alpha")


def test_map_lines_may_be_spelled_in_any_usual_way():
    record("map", "\r\n  0x^0\t0X2A   alpha one \r\n\n@1 20 beta", "a", 0, 250, "b", 1, 100)
    assert_named(run_a="alpha one", run_b="beta")


def test_half_a_line_waits_for_the_rest():
    record("map", "@0 20 alp", "a", 0, 500, "map", "habet\n", "b", 0, 100)
    assert_named(run_a="alphabet", run_b="alphabet")


@pytest.mark.parametrize("lines, is_late", [
    ("@0 400 large\n@1 20 small\n", False),
    ("@1 20 small\n@0 400 large\n", False),
    ("@1 20 small\n@0 400 large\n", True),
    ("@0 400 large\n@1 20 small\n", True),
])
def test_a_small_entry_inside_a_large_one_wins(lines, is_late):
    work = ("a", 1, 400 if is_late else 150, "b", 0, 75, "b", 2, 75)
    record(*(*work, "map", lines) if is_late else ("map", lines, *work))
    assert_named(run_a="small", run_b="large")


@pytest.mark.parametrize("version, kind, end, warning", [
    (1, "marked", ["cut"], "is cut off at offset"),
    (2, "marked", [], "has version 2"),
    (1, "unmarked", [], "no marker mapping"),
])
@pytest.mark.sanitized
def test_a_flawed_jitdump_is_used_and_then_the_map(version, kind, end, warning):
    log = record("dump", version, kind, "load", 0, "alpha", *end, "map", "@1 20 beta\n",
                 "a", 0, 300, "b", 1, 100, setup="cd /tmp &&")
    assert_named(run_a="alpha", run_b="beta")
    assert warning in log


def test_a_map_takes_over_an_address_from_a_jitdump_that_stopped():
    record("dump", 1, "marked", "load", 0, "alpha", "map", "@0 20 alpha\n", "cut", "a", 0, 700,
           "map", "@0 20 beta\n", "b", 0, 300)
    assert_named(0.9, run_a="alpha", run_b="beta")


def test_a_jitdump_on_another_clock_still_names_code():
    log = record("dump", 1, "realtime", "load", 0, "alpha", "a", 0, 300)
    assert_named(run_a="alpha")
    assert "not on the recording's clock" in log


def test_a_jitdump_from_a_time_namespace_keeps_its_times():
    needs("time namespaces")
    turns = ["load", 0, "alpha", "a", 0, 20, "load", 0, "beta", "b", 0, 20] * 10
    record("dump", 1, "marked", *turns, unshare=("-mfT", "--monotonic", "86400"))
    assert_named(0.99, run_a="alpha", run_b="beta")


def test_an_unlinked_jitdump_of_a_running_process_is_found():
    with background(tiny_jit(), "dump", 1, "unlinked", "load", 0, "alpha", "wait", "a", 0, 60000,
                    stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        attach(process.pid, 0.3)
    assert_named(run_a="alpha")


def test_code_that_a_jitdump_announces_after_it_has_run_is_named():
    record("dump", 1, "marked", "a", 0, 150, "load", 0, "alpha", "b", 1, 100, "load", 1, "beta")
    assert_named(run_a="alpha", run_b="beta")


def test_a_worker_that_was_forked_earlier_has_the_names_that_it_inherited():
    turns = ["a", 0, 20, "b", 1, 20] * 1000
    with background(*isolated("map", "@0 20 alpha\n", "fork", 1, "@1 20 only the parent's\n",
                              *turns), stdout=subprocess.PIPE) as parent:
        attach(int(parent.stdout.readline()), 0.4)
    assert_named(run_a="alpha")
    assert "only the parent's" not in all_frames()


def test_processes_that_are_gone_before_they_are_seen_are_named():
    script = 'for i in 1 2 3 4 5 6; do "$0" dump 1 marked load 0 alpha a 0 15 & wait; done'
    mixprof(*RECORD, "--", "sh", "-c", script, tiny_jit())
    assert_named(run_a="alpha")


@pytest.mark.parametrize("unwind", ["bpf", "copy"])
@pytest.mark.parametrize("commands", [("map", "@9 20 alpha\n", "a", 9, 8),
                                      ("a", 9, 60, "map", "@9 20 alpha\n")])
def test_frameless_code_in_a_map_keeps_its_callers_up_to_the_exit(commands, unwind):
    script = 'for i in 1 2 3 4 5 6; do "$0" "$@" & echo $!; wait; done'
    result = mixprof(*RECORD, "--unwind", unwind, "--", "sh", "-c", script, tiny_jit(), *commands)
    for pid in result.stdout.split():
        os.unlink(f"/tmp/perf-{pid}.map")
    for stacks in both_views():
        assert_share(stacks, lambda stack: stack[0] == "_start" and "run_a" in stack, 0.99,
                     lambda stack: "alpha" in stack)


def test_workers_with_one_shortfall_get_one_notice():
    script = 'for i in 1 2 3; do "$0" -c "sum(range(3000000))"; done'
    log = mixprof(*RECORD, "--inject", "python", "--", "sh", "-c", script,
                  "/usr/bin/python3").stderr
    assert log.count("it wrote no perf map") == 1, log


def test_a_program_that_only_links_python_gets_no_notice_about_it():
    assert "libpython" in run("ldd", shutil.which("perf")).stdout
    log = mixprof(*RECORD, "--", "perf", "bench", "mem", "memcpy", "-l", 200).stderr
    assert "Python" not in log


def test_any_name_is_one_frame_of_text():
    name = "f;g <T>[0] \"q\" 'r' </script> größe 名"
    record("map", f"@0 20 {name}\n", "a", 0, 300)
    ours, perfs = both_views()
    assert_named(views=[perfs], run_a=name)
    assert_share(leaves_under(ours, "run_a"), lambda leaf: "f" in leaf[0] and "名" in leaf[0], 0.97)
    assert json.dumps(name, ensure_ascii=False) in json.dumps(summary(), ensure_ascii=False)


@pytest.mark.sanitized
def test_containers_with_the_same_pid_get_their_own_names():
    one, two = (shlex.join(map(str, isolated("map", f"@0 20 {name}\n", caller, 0, 400,
                                             unshare=("-mpf", "--mount-proc"))))
                for name, caller in (("alpha", "a"), ("beta", "b")))
    mixprof(*RECORD, "--", "sh", "-c", f"{one} & {two}; wait")
    assert_named(run_a="alpha", run_b="beta")


def test_a_map_written_as_a_container_exits_is_read():
    record("a", 0, 400, "map", "@0 20 alpha\n", unshare=("-mpf", "--mount-proc"))
    assert_named(run_a="alpha")


def test_mixprof_works_inside_a_container():
    run("unshare", "-mpf", "--mount-proc", MIXPROF, *RECORD, "--",
        *isolated("map", "@0 20 alpha\n", "a", 0, 300))
    assert_named(run_a="alpha")


@contextlib.contextmanager
def container_cgroup(container):
    """A cgroup named as systemd names Docker's."""
    needs("writable cgroups")
    mounts = re.findall(r"^\S+ (\S+) cgroup2 ", Path("/proc/mounts").read_text(), re.M)
    folder = Path(mounts[0]) / f"docker-{container}.scope"
    folder.mkdir()
    try:
        yield folder
    finally:
        folder.rmdir()


def test_reports_filter_and_group_by_container_and_cgroup():
    first, second = secrets.token_hex(32), secrets.token_hex(32)
    with container_cgroup(first) as one, container_cgroup(second) as two:
        script = "".join(
            f"(echo 0 >{folder}/cgroup.procs; exec " + shlex.join(map(str, isolated(
                "map", f"@0 20 {name}\n", "a", 0, 200, unshare=("-mpf", "--mount-proc")))) + ") & "
            for folder, name in ((one, "alpha"), (two, "beta")))
        mixprof(*RECORD, "--", "sh", "-c", script + "wait")
    assert_named(1, [mixprof_stacks("perf.data", "--container", first[:12])], run_a="alpha")
    assert_named(1, [mixprof_stacks("perf.data", "--cgroup", f"/{two.name}")], run_a="beta")
    for key in ("container", "cgroup"):
        table = mixprof("report", "--sort", f"{key},sym", "--no-children").stdout
        assert re.search(f"{first[:12]}.* alpha$", table, re.M)
        assert re.search(f"{second[:12]}.* beta$", table, re.M)
        assert not re.search(f"{first[:12]}.* beta$", table, re.M)


EVERYTHING = "echo 1000 7fffffffe000 secret"


@pytest.mark.parametrize("setup, warning", [
    (f"{EVERYTHING} >/tmp/other && ln -s other $MAP", "symbolic link"),
    ("mkfifo $MAP", "not a regular file"),
    (f"{EVERYTHING} >$MAP && truncate -s 1T $MAP", "over 1 GiB"),
    ("yes secret | head -c 3000000 >$MAP", "not a perf map"),
    (f"{EVERYTHING} >$MAP && chown 12345 $MAP", "another user"),
    (f"{EVERYTHING} >$MAP && touch -d '1 minute ago' $MAP", "earlier owner of the pid"),
])
@pytest.mark.sanitized
def test_an_unsound_map_is_refused_with_a_warning(setup, warning):
    log = record("a", 0, 300, setup=f"MAP=/tmp/perf-$$.map; {setup} &&")
    assert warning in log
    assert "secret" not in all_frames()


def test_only_the_new_lines_of_a_stale_map_count():
    record("a", 1, 500, "map", "@0 20 alpha\n", "b", 0, 150,
           setup=f"{EVERYTHING} >/tmp/perf-$$.map; touch -d '1 minute ago' /tmp/perf-$$.map;")
    assert_named(run_b="alpha")
    assert "secret" not in all_frames()


@pytest.mark.parametrize("clock", [("-k", "mono"), ()])
def test_a_jitdump_beside_perfs_recording_needs_no_inject(clock):
    turns = ["load", 0, "alpha", "a", 0, 40, "load", 0, "beta", "b", 0, 40] * 3
    run("perf", "record", "-e", "cpu-clock", "-F", 1999, "--call-graph", "dwarf", *clock,
        "-o", "perf.data", "--", tiny_jit(), "dump", 1, "marked", *turns)
    os.mkdir("moved")
    for path in [Path("perf.data"), *Path().glob("jit-*.dump")]:
        path.rename("moved" / path)
    assert_named(0.93, [mixprof_stacks("moved/perf.data")], run_a="alpha", run_b="beta")


def write_recording(addresses, pid=424242):
    """A perf.data in pipe form: one process, all anonymous code, and a sample at each address."""
    def record(kind, body):
        return struct.pack("IHH", kind, 2, 8 + len(body)) + body

    ip_tid_and_time = 7
    attr = struct.pack("IIQQQ", 1, 64, 0, 1, ip_tid_and_time).ljust(64, b"\0")
    Path("perf.data").write_bytes(b"".join([
        b"PERFILE2", struct.pack("Q", 16), record(64, attr),
        record(1, struct.pack("IIQQQ8s", pid, pid, 4096, 2**47 - 4096, 0, b"//anon")),
        *(record(9, struct.pack("QIIQ", address, pid, pid, 2**60)) for address in addresses),
    ]))
    return pid


def reported_names():
    result = mixprof("report", "--format", "folded", "--weight", "samples")
    leaves = collections.Counter()
    for stack, count in mixprof_stacks().items():
        leaves[stack[-1]] += count
    return leaves, result.stderr


@pytest.mark.parametrize("name, valid", [
    ("parca-nodejs.map", 28), ("parca-nodejs-torn-line.map", 2), ("one-collect-dotnet.map", 2435),
    ("ddprof-dotnet-42.map", 2268), ("ddprof-dotnet-edited.map", 2),
])
def test_public_maps(name, valid):
    text = public_sample(f"perfmap/{name}").read_text()
    entries = [(int(start, 16), int(size, 16), name) for start, size, name in
               re.findall(r"^([0-9a-fA-F]{1,16}) ([0-9a-fA-F]+) (.+)$", text, re.M)
               if int(start, 16) + int(size, 16) < 2**64]
    assert len(entries) == valid
    pid = write_recording(start for start, _, _ in entries)
    Path(f"perf-{pid}.map").write_text(text)
    last_at = {start: name for start, _, name in entries}
    names, log = reported_names()
    assert names == collections.Counter(last_at[start] for start, _, _ in entries)
    assert ("skipped" in log) == (valid < len(text.splitlines()))


def parse_loads(data):
    position = 40
    while position + 16 <= len(data):
        kind, size = struct.unpack_from("II", data, position)
        if position + size > len(data):
            return
        if kind == 0:
            name = data[position + 56:data.index(b"\0", position + 56)]
            yield struct.unpack_from("Q", data, position + 32)[0], name.decode()
        position += size


@pytest.mark.parametrize("name, count, warning", [
    ("ddprof-jit-simple-julia.dump", 13, "no marker"),
    ("ddprof-jit-dotnet-partial.dump.gz", 8424, "is cut off"),
    ("ddprof-jit-julia-partial.dump", 0, "is unusable"),
])
def test_public_jitdumps(name, count, warning):
    data = public_sample(f"jitdump/{name}").read_bytes()
    data = gzip.decompress(data) if name.endswith(".gz") else data
    loads = list(parse_loads(data)) if count else []
    assert len(loads) == count
    pid = write_recording([start for start, _ in loads] or [0x7bea23b00390])
    Path(f"jit-{pid}.dump").write_bytes(data)
    names, log = reported_names()
    assert warning in log
    if count:
        assert names == collections.Counter(name for _, name in loads)
    else:
        assert summary()["unnamed"] == 1
