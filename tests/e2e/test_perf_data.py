"""perf.data in both directions: what other tools make of ours, and what we make of perf's."""

import collections
import csv
import gzip
import json
import os
import pwd
import re
import shutil
import struct
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

import installed
from harness import (FIXTURES, MIXPROF, PERF_SCRIPT, TRUNCATED, assert_share, background,
                     both_views, build_mono, build_native, mixprof, mixprof_stacks, parse_folded,
                     parse_perf_script, perf_samples, perf_stacks, public_sample, run, summary,
                     wait_until)

LEAVES = ("first_leaf", "second_leaf")
SPIN = "Known.Work:Spin (int)"


def program(*flags, name="app"):
    return Path(shutil.copy(build_native("two_phases.c", *flags), name)).resolve()


def record(*arguments, **options):
    return mixprof("record", "-e", "cpu-clock", *arguments, **options)


def perf_record(*arguments, **options):
    return run("perf", "record", "--no-bpf-event", "-N", "-e", "cpu-clock", "-F", "999",
               "-o", "perf.data", *arguments, **options)


def mono(seconds):
    return "mono", build_mono("KnownStacks.cs"), seconds, "plain"


def counts(stacks, names):
    """Samples by leaf, for the given leaves."""
    leaves = collections.Counter()
    for stack, count in stacks.items():
        if stack and stack[-1] in names:
            leaves[stack[-1]] += count
    return leaves


def assert_both_name(*names, path="perf.data"):
    ours, theirs = (counts(view, names) for view in both_views(path))
    assert ours == theirs
    assert all(ours[name] >= 10 for name in names), ours


def totals(path="perf.data"):
    return [(e["name"], e["samples"], e["period"]) for e in summary(path)["events"] if e["samples"]]


def perf_totals(path="perf.data"):
    periods = collections.defaultdict(list)
    for sample in perf_samples(path):
        periods[sample.event].append(sample.period)
    return [(event, len(values), sum(values)) for event, values in periods.items()]


def forget_cache():
    shutil.rmtree(".debug", ignore_errors=True)


# Files that perf wrote.

def test_public_files_have_the_expected_samples_and_periods():
    table = public_sample("perfdata/EXPECTED.tsv")
    expected = collections.defaultdict(list)
    for row in csv.DictReader(table.read_text().splitlines(), delimiter="\t"):
        expected[row["file"]].append((row["event"], int(row["samples"]), int(row["total_period"])))
    assert len(expected) >= 20
    for name, rows in expected.items():
        # The table has no name for an event that its perf could not name.
        start = 1 if rows[0][0].startswith("attr0") else 0
        found = totals(table.parent / name)
        assert [row[start:] for row in found] == [row[start:] for row in rows], name


@pytest.mark.parametrize("flags", [["-g"], ["-g", "-z"], ["--call-graph", "dwarf"],
                                   ["-g", "--buildid-mmap"], ["-g", "--threads"],
                                   ["-g", "-z", "--threads=package"]], ids=" ".join)
def test_perf_recordings_agree_with_perf(flags):
    keeps_frames = [] if "dwarf" in flags else ["-fno-omit-frame-pointer"]
    perf_record(*flags, "--", program(*keeps_frames), 200)
    assert totals() == perf_totals()
    assert_both_name(*LEAVES)
    assert_share(mixprof_stacks(), lambda s: "main" in s and s.count("descend") >= 5, 1,
                 among=lambda stack: stack[-1] in LEAVES)


def source_chains(script, binary):
    """For each offset in the binary, its inlined calls as (function, place), innermost first."""
    chains, calls = {}, []
    for offset, function, module, place in re.findall(
            r"^\t +(\w+) (\S+) \((.*)\)(?:\n  (\S+))?$", script, re.M):
        calls.append((function, place) if module == "inlined" else (None, place))
        if module != "inlined":
            if module == str(binary) and place:
                chains[int(offset, 16)] = calls
            calls = []
    return chains


def addr2line_chains(binary, offsets):
    text = run("addr2line", "-afis", "-e", binary, *map(hex, offsets)).stdout
    chains = {}
    for offset, lines in re.findall(r"^0x(\w+)\n((?:(?!0x).*\n)+)", text, re.M):
        *inlined, (_, place) = re.findall(r"(.*)\n(\S+).*\n", lines)
        chains[int(offset, 16)] = [*inlined, (None, place)]
    return chains


# It has no frame pointers, so the kernel would take any pointer to a function for a caller.
@pytest.mark.parametrize("mode", ["fp,1", "dwarf"])
def test_lines_and_inlines_in_perf_recordings_agree_with_addr2line(mode):
    """The program is mixprof itself, which inlines a great deal."""
    run(build_native("many_stacks.c"), "input.data", 90000, 30000)
    perf_record("--call-graph", mode, "--", MIXPROF, "report", "-i", "input.data", "-o", "a.pprof")
    script = mixprof("script", "--inline", "-F", "ip,sym,dso,srcline").stdout
    ours = source_chains(script, MIXPROF.resolve())
    assert len(ours) > 15 and max(map(len, ours.values())) > 2
    assert ours == addr2line_chains(MIXPROF, ours)


def test_perf_pipes_and_groups_agree_with_perf():
    piped = run("perf", "record", "--no-bpf-event", "-g", "-e", "{cpu-clock,page-faults}:S",
                "-o", "-", "--", program(), 100, text=False).stdout
    Path("perf.data").write_bytes(piped)
    report = mixprof("report", "-i", "-", "--format", "json", input=piped, text=False).stdout
    found = [(event["samples"], event["period"]) for event in json.loads(report)["events"]]
    assert found == [row[1:] for row in perf_totals()]


def kernel_leaves(*flags):
    """Samples by leaf, of those in the kernel."""
    script = mixprof("script", "-G", "-F", "ip,sym", *flags).stdout
    return collections.Counter(re.findall(r"^ *ffff\w{12} (.*)", script, re.M))


IN_THE_KERNEL = ("dd", "if=/dev/zero", "of=/dev/null", "bs=1M", "count=2000")


@pytest.mark.parametrize("flag", ["-z", "-B"])
def test_a_recording_with_no_build_ids_has_the_kernels_names(flag):
    perf_record(flag, "--", *IN_THE_KERNEL)
    named = kernel_leaves()
    assert named and named["[unknown]"] <= named.total() / 10


def test_a_recording_of_another_kernel_is_named_only_by_its_own_symbols():
    perf_record("-B", "--", *IN_THE_KERNEL)
    named = kernel_leaves()
    assert set(named) - {"[unknown]"}
    # A mapping of another length is of another kernel, whose symbols the user must bring.
    data = bytearray(Path("perf.data").read_bytes())
    data[data.index(b"[kernel.kallsyms]_") - 16] ^= 8
    Path("perf.data").write_bytes(data)
    assert set(kernel_leaves()) == {"[unknown]"}
    shutil.copy("/proc/kallsyms", "kallsyms")
    assert kernel_leaves("--kallsyms", "kallsyms") == named


def test_choosing_a_cpu_says_when_perf_recorded_none():
    perf_record("--", program(), 20)
    assert "perf record --sample-cpu" in mixprof("report", "--cpu", "0").stderr


def test_a_replaced_binary_lends_no_names_to_a_perf_recording():
    perf_record("--", program(), 100)
    program("-O1")
    assert not counts(mixprof_stacks(), LEAVES)


def test_a_killed_perf_leaves_a_file_that_we_read():
    with background("perf", "record", "--no-bpf-event", "-e", "cpu-clock", "-m", "1",
                    "-o", "perf.data", "--", program(), 1000) as perf:
        wait_until(lambda: os.path.exists("perf.data") and os.path.getsize("perf.data") > 30000)
        perf.kill()
    assert re.search("unfinished|cut off", mixprof("report").stderr)
    assert totals()[0][1] > 50


# Our files in other tools.

def hotspot_sample_count(path):
    result = run(installed.hotspot_parser(), "--input", path, "--print-stats")
    return int(re.search(r"samples: (\d+)", result.stdout)[1])


def samply_sample_count(path):
    run(installed.samply(), "import", "--save-only", "-o", "samply.json", path)
    threads = json.loads(Path("samply.json").read_text())["threads"]
    return sum(thread["samples"]["length"] for thread in threads)


@pytest.mark.parametrize("flags", [[], ["-z"]], ids=["plain", "zstd"])
def test_other_tools_read_every_sample(flags):
    record(*flags, "--", *mono(0.3))
    (name, count, period), = totals()
    assert perf_totals() == [(name, count, period)]
    assert_both_name(SPIN)

    report = run("perf", "report", "--stdio", "--no-children", "-g", "none")
    assert not report.stderr
    assert f"(approx.): {period}" in report.stdout

    assert not run("perf", "inject", "-b", "-i", "perf.data", "-o", "injected.data").stderr
    assert perf_totals("injected.data") == [(name, count, period)]
    assert mixprof_stacks("injected.data") == mixprof_stacks()

    # Neither of these builds can unpack zstd, in perf's own files either.
    if not flags:
        assert samply_sample_count("perf.data") == count
        assert hotspot_sample_count("perf.data") == count


def assert_annotates(function):
    listing = run("perf", "annotate", "--stdio", "-s", function).stdout
    assert re.search(r"^\s+\d+\.\d\d\s+:\s+[0-9a-f]+:\s+\w+", listing, re.M), listing


def test_perf_annotates_a_native_function():
    record("--", program(), 100)
    assert_annotates("first_leaf")


@pytest.mark.parametrize("flags", [[], ["-z"]], ids=["plain", "zstd"])
@pytest.mark.sanitized
@pytest.mark.threads
def test_pipe_mode_reaches_perf_as_it_is_written(flags):
    script = '"$@" | tee piped.data | perf %s -i -' % " ".join(PERF_SCRIPT)
    result = run("bash", "-o", "pipefail", "-c", script, "-", MIXPROF, "record", "-e", "cpu-clock",
                 *flags, "-o", "-", "--", *mono(0.3))
    theirs = collections.Counter(sample.stack for sample in parse_perf_script(result.stdout))
    assert sum(theirs.values()) == totals("piped.data")[0][1]
    assert counts(theirs, [SPIN])[SPIN] == counts(mixprof_stacks("piped.data"), [SPIN])[SPIN] > 10


def test_perf_reads_the_same_counts_from_a_group():
    mixprof("record", "-e", "{cpu-clock,page-faults}:S", "--", *mono(0.1))
    assert len(totals()) == 2
    assert totals() == perf_totals()
    assert "group: {cpu-clock" in run("perf", "report", "--header-only").stdout


def test_perf_reads_data_addresses():
    mixprof("record", "-e", "page-faults", "-c", "1", "-d", "--", program(), 1)
    addresses = run("perf", "script", "-F", "addr").stdout.split()
    assert len(addresses) == totals()[0][1]
    assert len({int(address, 16) >> 12 for address in addresses}) > 20


def test_a_cut_stack_has_the_same_root_in_perf():
    record("--max-stack", "3", "--", program(), 100)
    for view in both_views():
        assert_share(view, lambda stack: stack[:3] == (TRUNCATED, "descend", "descend"), 1,
                     among=lambda stack: stack[-1] in LEAVES)


def test_a_name_that_comes_at_exit_reaches_both_views():
    Path(record("--", program(), 100, "jit").stdout.strip()).unlink(missing_ok=True)
    assert_both_name("named at exit")


def test_a_repeated_stack_follows_its_code_when_that_is_replaced():
    """A stack limit makes report name every sample anew."""
    record("--", "mono", build_mono("Churn.cs"), "domains", 8, 200)
    stacks = mixprof_stacks()
    assert stacks == mixprof_stacks("perf.data", "--max-stack", "4096")
    assert len({stack[-1] for stack, n in stacks.items() if n > 1 and "Burn" in stack[-1]}) > 1


# Names without the binaries.

def test_a_recording_stands_alone():
    app = program()
    record("--", "sh", "-c", '"$0" 100 && "$@"', app, *mono(0.2))
    before = mixprof_stacks()
    app.unlink()
    forget_cache()
    os.mkdir("nothing")
    assert mixprof_stacks("perf.data", "--symfs", "nothing") == before
    assert not counts(perf_stacks(), [SPIN, *LEAVES])
    mixprof("symbols")
    assert_both_name(SPIN, *LEAVES)


def test_perf_names_a_binary_that_was_deleted_as_it_ran():
    record("--", program(), 400, "unlink")
    assert_both_name(*LEAVES)


@pytest.mark.parametrize("flags", [[], ["-Wl,--build-id=none"]], ids=["build-id", "none"])
def test_perf_names_a_binary_in_a_mount_namespace_that_is_gone(flags):
    os.mkdir("mount")
    # The host has another build at the same path.
    program("-O1", *flags, name="mount/app")
    script = 'mount -t tmpfs none mount && cp "$0" mount/app && exec mount/app 400'
    record("--", "unshare", "-m", "sh", "-c", script, program(*flags))
    assert_both_name(*LEAVES)


def test_generated_symbols_never_hide_a_binary_that_comes_back():
    for phase in ("first", "second"):
        record("-o", phase, "--", program(), 100, phase)
    os.unlink("app")
    for phase in ("first", "second"):
        mixprof("symbols", "-i", phase)
    assert_both_name("first_leaf", path="first")
    assert_both_name("second_leaf", path="second")

    record("--", program(name="moved"), 100)
    assert_annotates("first_leaf")
    assert_both_name("first_leaf", path="first")


def test_the_cache_is_written_with_the_invoking_users_rights():
    user = pwd.getpwnam("nobody")
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, user.pw_uid, user.pw_gid)
        environment = dict(os.environ, SUDO_UID=str(user.pw_uid), SUDO_GID=str(user.pw_gid),
                           PERF_BUILDID_DIR=f"{folder}/cache")
        record("--max-stack", "3", "--", program(), 50)
        mixprof("symbols", env=environment)
        entries = list(Path(folder).rglob("*"))
        assert any(entry.name == "elf" for entry in entries)
        assert {entry.lstat().st_uid for entry in entries} == {user.pw_uid}

        shutil.rmtree(f"{folder}/cache")
        os.mkdir("roots")
        os.symlink(Path("roots").resolve(), f"{folder}/cache")
        result = mixprof("symbols", env=environment, check=False)
        assert result.returncode == 1 and "cannot write" in result.stderr
        assert not os.listdir("roots")


@pytest.mark.parametrize("name", ["recording-v1", "recording-v1-mono"])
def test_a_version_1_recording_still_opens_whole(name):
    """These files stand for users' old recordings, so never make them again."""
    path = shutil.copy(FIXTURES / f"{name}.data", "perf.data")
    result = mixprof("report", "--format", "folded", "--weight", "samples")
    assert result.stdout == (FIXTURES / f"{name}.folded").read_text()
    assert re.match(r"mixprof: \d+ samples, 0 lost, .*, 0 unnamed", result.stderr)
    assert totals(path) == perf_totals(path)
    mixprof("symbols")
    assert_both_name(SPIN if "mono" in name else "named at exit")


def test_a_version_1_recording_keeps_its_lines_and_runtime_events():
    text = mixprof("report", "-i", FIXTURES / "recording-v1-mono.data", "--lines").stdout
    assert re.search(rf"KnownStacks.cs:20 +{re.escape(SPIN)}", text)
    assert re.search(r"JIT +\d{3} methods", text)


# Recordings that end badly.

def data_size(path):
    header = Path(path).read_bytes()[:56] if os.path.exists(path) else b""
    return struct.unpack_from("<Q", header, 48)[0] if len(header) == 56 else 0


@pytest.mark.parametrize("flags", [[], ["-z"]], ids=["plain", "zstd"])
def test_a_killed_recorder_leaves_a_file_with_its_names(flags):
    with background(MIXPROF, "record", "-e", "cpu-clock:u", *flags, "--", *mono(2.5),
                    stdout=subprocess.PIPE) as recorder:
        recorder.stdout.readline()
        for _ in range(2):
            size = data_size("perf.data")
            wait_until(lambda: data_size("perf.data") > size)
        time.sleep(0.1)
        recorder.kill()
        recorder.stdout.read()
    assert totals() == perf_totals()
    assert totals()[0][0] == "cpu-clock:u"
    assert_both_name(SPIN)


def test_a_full_disk_leaves_what_was_written():
    os.mkdir("small")
    script = ('mount -t tmpfs -o size=256k none small && "$@"; status=$?; '
              'cp small/perf.data . && exit $status')
    result = run("unshare", "-m", "sh", "-c", script, "-", MIXPROF, "record", "-e", "cpu-clock",
                 "-o", "small/perf.data", "--", program(), 2000, check=False)
    assert result.returncode == 1
    assert "small/perf.data: No space left on device" in result.stderr
    assert totals() == perf_totals()
    assert_both_name("first_leaf")


# Input.

def test_gzip_and_pipes_give_the_same_report():
    contents = (FIXTURES / "recording-v1.data").read_bytes()
    expected = mixprof_stacks(FIXTURES / "recording-v1.data")
    in_two_parts = gzip.compress(contents[:1000]) + gzip.compress(contents[1000:])
    for variant in (contents, gzip.compress(contents), in_two_parts):
        Path("variant").write_bytes(variant)
        assert mixprof_stacks("variant") == expected
        piped = mixprof("report", "-i", "-", "--format", "folded", "--weight", "samples",
                        input=variant, text=False)
        assert parse_folded(piped.stdout.decode()) == expected


def with_version(contents, version):
    start = contents.index(b"mixprof\0") + 16
    return contents[:start] + bytes([version]) + contents[start + 1:]


@pytest.mark.parametrize("change, message", [
    (lambda data: b"", "is empty"),
    (lambda data: b"just some text\n", "not a recording"),
    (lambda data: data[:6], "cut off"),
    (lambda data: data[:120], "cut off"),
    (lambda data: gzip.compress(data)[:12], "cut off"),
    (lambda data: b"2ELIFREP" + data[8:], "big-endian"),
    (lambda data: with_version(data, 2), "version 2"),
])
def test_unreadable_input_names_the_cause(change, message):
    Path("perf.data").write_bytes(change((FIXTURES / "recording-v1.data").read_bytes()))
    for command in ("report", "symbols"):
        result = mixprof(command, check=False)
        assert (result.returncode, result.stdout) == (1, "")
        assert message in result.stderr and result.stderr.count("\n") == 1


def test_a_missing_file_and_a_folder_are_named():
    assert "No such file" in mixprof("report", check=False).stderr
    assert "is a folder" in mixprof("symbols", "-i", ".", check=False).stderr


def test_damage_gives_what_is_whole_and_the_offset():
    contents = bytearray((FIXTURES / "recording-v1.data").read_bytes())
    offset, samples = struct.unpack_from("<Q", contents, 40)[0], 0
    while samples < 10:
        kind, _, size = struct.unpack_from("<IHH", contents, offset)
        offset, samples = offset + size, samples + (kind == 9)
    Path("cut").write_bytes(contents[:offset + 4])
    contents[offset:offset + 8] = bytes(8)
    Path("zeroed").write_bytes(contents)
    for path in ("cut", "zeroed"):
        assert f"offset {offset}" in mixprof("report", "-i", path).stderr
        assert totals(path)[0][1] == 10
