"""report, script and diff, judged by stock perf, addr2line, pprof and speedscope's schema."""

import collections
import datetime
import fcntl
import gzip
import json
import os
import pty
import re
import resource
import select
import shutil
import struct
import subprocess
import termios
from pathlib import Path

import jsonschema
import pytest

import installed
from harness import (MIXPROF, PERF_SCRIPT, assert_share, background, build_native, mixprof,
                     mixprof_stacks, parse_folded, parse_perf_script, run, summary, wait_until)

HOSTILE = b"</script>\"a;b'\x1b[2J\xff\\"


def record(folder, *command, flags=("-e", "cpu-clock"), recorder=(MIXPROF, "record")):
    path = folder / "perf.data"
    run(*recorder, *flags, "-o", path, "--", *command, env={**os.environ, "HOME": str(folder)})
    return path


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return record(tmp_path_factory.mktemp("tree"), build_native("report_tree.c"))


@pytest.fixture(scope="module")
def slower_tree(tree, tmp_path_factory):
    """Recorded after `tree`, with nine times the work in light()."""
    return record(tmp_path_factory.mktemp("slower"), build_native("report_tree.c"), 9)


@pytest.fixture(scope="module")
def by_perf(tmp_path_factory):
    """Two events, and several processes, recorded by stock perf."""
    program = build_native("report_tree.c", "-fno-omit-frame-pointer")
    return record(tmp_path_factory.mktemp("perf"), "sh", "-c", f"{program}; ls -lR /usr/include",
                  flags=("-g", "-F", "999", "--sample-cpu", "-e", "cpu-clock,page-faults"),
                  recorder=("perf", "record"))


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """The function, the file and the thread all have names that mean something to a parser."""
    folder = tmp_path_factory.mktemp("hostile")
    program = folder / os.fsdecode(HOSTILE.replace(b"/", b""))
    run("objcopy", "--redefine-sym", "heavy=" + os.fsdecode(HOSTILE),
        build_native("report_tree.c"), program)
    return record(folder, program, 1, os.fsdecode(b"a;b\n\x1b[2J\xff\""))


def report(path, *flags, **options):
    return mixprof("report", "-i", path, *flags, **options).stdout


def rows(text):
    return [line.split() for line in text.splitlines() if re.match(r" +[\d.]+%", line)]


def pprof(*arguments):
    return run(installed.pprof(), "-symbolize=none", *arguments).stdout


def pprof_totals(path):
    raw = pprof("-raw", path)
    types = re.search(r"Samples:\n(.*)\n", raw)[1].replace("[dflt]", "").split()
    values = [map(int, line.split())
              for line in re.findall(r"^([ \d]+):", raw.partition("\nLocations")[0], re.M)]
    return dict(zip(types, map(sum, zip(*values))))


def load_speedscope(path):
    document = json.loads(Path(path).read_text())
    jsonschema.validate(document, json.loads(installed.speedscope_schema().read_text()))
    return document


def on_terminal(*arguments, columns, **environment):
    leader, follower = pty.openpty()
    fcntl.ioctl(follower, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    process = subprocess.Popen([MIXPROF, *arguments], stdout=follower, stderr=subprocess.DEVNULL,
                               env={"TERM": "xterm", **environment})
    os.close(follower)
    output = b""
    with open(leader, "rb", buffering=0) as terminal, pytest.raises(OSError):
        while True:
            output += terminal.read(65536)
    return process.wait(), output.decode()


@pytest.mark.parametrize("event", ["cpu-clock", "page-faults"])
@pytest.mark.sanitized
def test_functions_agree_with_perf_report(by_perf, event):
    text = run("perf", "report", "-i", by_perf, "--stdio", "--no-children", "-g", "none",
               "-F", "sample,period,sym").stdout
    section = text.split(f"of event '{event}'")[1].split("# Samples:")[0]
    theirs = collections.Counter()
    for samples, period, name in re.findall(r"^ +(\d+) +(\d+) +\[.\] (\S+)", section, re.M):
        theirs.update({(name, "samples"): int(samples), (name, "period"): int(period)})
    ours = collections.Counter()
    for function in summary(by_perf, "-e", event)["functions"]:
        ours.update({(function["name"], "samples"): function["self_samples"],
                     (function["name"], "period"): function["self"]})

    assert sum(ours.values()) == sum(theirs.values()) > 0
    # Aliases and stripped code are spelt differently.
    shared = [key for key in theirs if ours[key]]
    assert shared and all(ours[key] == theirs[key] for key in shared)
    assert event != "cpu-clock" or ("spin", "period") in shared


def test_totals_and_filters_agree_with_perf_report(by_perf):
    table = run("perf", "report", "-i", by_perf, "--stdio", "-g", "none", "--sort", "sym").stdout
    theirs = next(row for row in rows(table) if row[3] == "main")
    ours = rows(report(by_perf, "--stdio", "-e", "cpu-clock", "--symbols", "main"))
    assert [row[:2] for row in ours] == [[theirs[1], theirs[0]]]

    flags = ("--stdio", "-g", "none", "--no-children", "-n", "--sort", "comm", "--comms", "ls")
    theirs = rows(run("perf", "report", "-i", by_perf, *flags).stdout)[0]
    assert rows(report(by_perf, "-e", "cpu-clock", *flags))[0][:2] == theirs[:2]


def test_perfs_fields_and_separator_give_the_same_rows(by_perf):
    flags = ("--stdio", "-g", "none", "--no-children", "-F", "overhead,sample,comm", "-t", ";")

    def table(text):
        return sorted([cell.strip(" %") for cell in line.split(";")]
                      for line in text.splitlines() if line and line[0] != "#")

    theirs = run("perf", "report", "-i", by_perf, *flags).stdout.split("# Samples:")[1]
    assert table("#" + theirs) == table(report(by_perf, "-e", "cpu-clock", *flags)) != []


def test_headers_agree_with_perf(by_perf):
    def fields(text):
        return re.findall(r"(?m)^# (hostname|os release|arch|nrcpus avail|cmdline) : (.*\S)", text)

    ours = report(by_perf, "--header-only")
    theirs = run("perf", "report", "-i", by_perf, "--header-only").stdout
    assert fields(ours) == fields(theirs) != []
    assert report(by_perf, "--header") == ours + report(by_perf)
    assert mixprof("script", "-i", by_perf, "--header").stdout.startswith(ours)


def test_script_reads_like_perf_script(by_perf):
    theirs = run("perf", "script", "-i", by_perf, "--no-inline").stdout
    ours = mixprof("script", "-i", by_perf).stdout

    def lines(text, pattern):
        return sorted(" ".join(line.split()) for line in re.findall(pattern, text, re.M))

    assert lines(ours, r"^\S.*") == lines(theirs, r"^\S.*")
    flags = ("-i", by_perf, "-G", "-F", "comm,tid,time,event,ip,sym,dso,trace")
    assert (lines(mixprof("script", *flags).stdout, ".* spin .*")
            == lines(run("perf", "script", *flags).stdout, ".* spin .*") != [])
    for frames in (r"^\t.* spin\+.*", r"^\t.* main\+.*", r"^\t.* do_syscall_64\+.*"):
        assert lines(ours, frames) == lines(theirs, frames) != []
    flags = ("script", "-i", by_perf, "--reltime", "-F", "time")
    assert mixprof(*flags).stdout.split() == run("perf", *flags).stdout.split()


def test_source_files_have_folders_only_when_asked(tree):
    for flags in (("--sort", "srcfile"), ("--lines",), ("--format", "script", "-F", "+srcline")):
        assert " report_tree.c" in report(tree, *flags)
        assert "workloads/report_tree.c" in report(tree, *flags, "--full-source-path")


def test_an_extension_of_no_format_gets_a_warning(tree):
    assert ".out, so writing text" in mixprof("report", "-i", tree, "-o", "a.out").stderr
    assert not mixprof("report", "-q", "-i", tree, "-o", "a.txt").stderr


def test_script_holds_the_stacks_of_the_report(tree):
    samples = parse_perf_script(mixprof(*PERF_SCRIPT, "-i", tree).stdout)
    scripted = collections.Counter(sample.stack for sample in samples)
    folded = collections.Counter()
    for stack, count in mixprof_stacks(tree).items():
        folded[tuple("[unknown]" if "+0x" in name else name for name in stack)] += count
    assert scripted == folded


def test_filters_partition_the_samples(by_perf):
    whole = summary(by_perf, "--sort", "pid,cpu")

    def samples(*flags):
        return summary(by_perf, *flags)["samples"]

    pids = {row["pid"] for row in whole["rows"]}
    assert len(pids) > 1
    assert sum(samples("--pid", pid) for pid in pids) == whole["samples"]
    assert sum(samples("--tid", pid) for pid in pids) == whole["samples"]
    assert samples("--cpu", "0") + samples("--cpu", "1-9999") == whole["samples"]
    for flags in (("--pid", "1"), ("--time", "0.1,0.2")):
        assert "none of the samples" in mixprof("report", "-i", by_perf, *flags).stderr
    halves = [samples("--time", f"50%/{half}") for half in (1, 2)]
    assert min(halves) > 0 and sum(halves) == whole["samples"]
    times = re.findall(r"([\d.]+):", mixprof("script", "-i", by_perf, "--ns", "-F", "time").stdout)
    assert samples("--time", f"{times[10]},{times[29]}") == 20
    assert {stack[-1] for stack in mixprof_stacks(by_perf, "--symbols", "spin")} == {"spin"}
    assert max(map(len, mixprof_stacks(by_perf, "--max-stack", "2"))) == 3


def test_trees_show_callers_and_callees(tree):
    def names(*flags):
        return [row[-1].lstrip("|`-") for row in rows(report(tree, "--percent-limit", 10, *flags))]

    assert names("--callees", "main") == ["main", "heavy", "spin", "light", "spin"]
    assert names("--callers", "spin")[:3] == ["spin", "heavy", "main"]
    assert names("-g")[0] == "_start"
    assert names("-g", "callee")[0] == "spin"


@pytest.mark.sanitized
def test_lines_and_inlines_agree_with_addr2line(tree):
    assert_share(mixprof_stacks(tree, "--inline"), lambda stack: stack[-2:] == ("spin", "step"),
                 0.95, among=lambda stack: stack[-1] in ("spin", "step"), minimum=20)
    script = mixprof("script", "-i", tree, "-F", "ip,sym").stdout
    offsets = re.findall(r"^\n\t +(\w+) spin$", script, re.M)
    places = run("addr2line", "-e", build_native("report_tree.c"), *offsets).stdout
    expected = collections.Counter(map(int, re.findall(r":(\d+)", places)))
    found = {row["line"]: row["self_samples"] for row in summary(tree, "--lines")["rows"]
             if row["name"] == "spin" and row["self_samples"]}
    assert found == expected != {}
    assert re.fullmatch(r"report_tree\.c:\d+", rows(report(tree, "--lines"))[0][1])


@pytest.mark.sanitized
def test_pprof_has_the_same_totals(by_perf, tree):
    report(by_perf, "-o", "two.pb.gz")
    clock, faults = summary(by_perf)["events"]
    assert pprof_totals("two.pb.gz") == {
        "cpu-clock_samples/count": clock["samples"], "cpu-clock/nanoseconds": clock["period"],
        "page-faults_samples/count": faults["samples"], "page-faults/count": faults["period"]}

    report(tree, "-o", "one.pprof")
    assert re.search(r"step .*report_tree.c:\d+ \(inline\)", pprof("-top", "-lines", "one.pprof"))
    assert pprof("-top", "one.pprof").startswith("File: report_tree")
    assert "report_tree" in pprof("-tags", "one.pprof")
    build_id = re.search(r"Build ID: (\w+)", run("readelf", "-n",
                                                 build_native("report_tree.c")).stdout)[1]
    assert build_id in pprof("-raw", "one.pprof").partition("\nMappings")[2]


def test_speedscope_has_the_same_stacks(tree):
    report(tree, "-o", "out.speedscope.json")
    document = load_speedscope("out.speedscope.json")
    stacks = collections.Counter()
    for profile in document["profiles"]:
        assert profile["endValue"] == sum(profile["weights"])
        for frames, weight in zip(profile["samples"], profile["weights"]):
            stacks[tuple(document["shared"]["frames"][i]["name"] for i in frames)] += weight
    assert stacks == mixprof_stacks(tree, weight="period")


@pytest.mark.parametrize("arguments", [
    ("report",), ("report", "-g"), ("report", "--sort", "comm,tid,dso,sym"), ("script",),
    ("report", "--format", "folded"), ("report", "--format", "json"),
    ("report", "-t", ","), ("script", "--header"), ("report", "--format", "speedscope"),
    ("diff", "--since", "1d"),
], ids=" ".join)
@pytest.mark.sanitized
def test_hostile_names_stay_text(hostile, arguments):
    result = mixprof(*arguments, "-i", hostile, text=False)
    assert not re.search(r"[\x00-\x08\x0b-\x1f]", (result.stdout + result.stderr).decode())
    assert b"[2J" in result.stdout


def test_hostile_names_keep_their_structure(hostile):
    folded = report(hostile, "--format", "folded")
    assert ("main", "</script>\"a:b'\\x1b[2J\\xff\\", "spin") in {
        stack[-3:] for stack in parse_folded(folded)}
    assert sum(mixprof_stacks(hostile).values()) == summary(hostile)["samples"]
    in_json = HOSTILE.decode(errors="backslashreplace")
    assert in_json in {function["name"] for function in summary(hostile)["functions"]}
    report(hostile, "-o", "out.speedscope")
    assert in_json in {f["name"] for f in load_speedscope("out.speedscope")["shared"]["frames"]}
    report(hostile, "-o", "out.pprof")
    assert b"\x1b[2J" not in gzip.decompress(Path("out.pprof").read_bytes())
    assert "</script>\"a;b'\\x1b[2J\\xff\\" in pprof("-traces", "out.pprof")


def test_text_fits_the_terminal_and_honours_no_color(by_perf):
    for flags in ((), ("-g",), ("--sort", "comm,tid,dso,sym")):
        status, plain = on_terminal("report", "-i", by_perf, *flags, columns=60, NO_COLOR="1")
        assert status == 0 and "\x1b" not in plain
        assert max(map(len, plain.splitlines())) <= 60
    narrow = on_terminal("report", "-i", by_perf, "-n", "--show-total-period", columns=70)[1]
    assert "Function" in narrow and "# No room for" in narrow
    assert "\x1b[" in on_terminal("report", "-i", by_perf, columns=60)[1]
    assert "\x1b" not in report(by_perf)
    assert on_terminal("report", "-i", by_perf, "--format", "pprof", columns=60) == (1, "")


def test_a_long_read_shows_progress_on_a_terminal():
    leader, follower = pty.openpty()
    contents = mixprof("record", "-o", "-", "--", "true", text=False).stdout
    end_of_round = struct.pack("<IHH", 68, 0, 8)
    with background(MIXPROF, "report", "-i", "-", stdin=subprocess.PIPE, stderr=follower,
                    stdout=subprocess.DEVNULL, bufsize=0) as process:
        process.stdin.write(contents)
        wait_until(lambda: process.stdin.write(end_of_round)
                   and select.select([leader], [], [], 0)[0]
                   and b"mixprof: reading" in os.read(leader, 4096))
    os.close(leader)
    os.close(follower)


def test_a_failed_output_leaves_the_old_file_whole(tree):
    def limit_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    Path("out.json").write_text("old")
    Path("bad.data").write_text("not a recording")
    for command, source, options in (("report", "bad.data", {}),
                                     ("report", tree, {"preexec_fn": limit_size}),
                                     ("script", tree, {"preexec_fn": limit_size})):
        result = mixprof(command, "-i", source, "-o", "out.json", check=False, **options)
        assert result.returncode == 1 and len(result.stderr.splitlines()) == 1
        assert Path("out.json").read_text() == "old"
        assert sorted(os.listdir()) == ["bad.data", "out.json"]
    assert "it is the input" in mixprof("report", "-i", tree, "-o", tree, check=False).stderr
    assert mixprof("report", "-i", tree, "-o", "/dev/full", check=False).returncode == 1

    os.chmod("out.json", 0o600)
    os.symlink("out.json", "link.json")
    report(tree, "-o", "link.json")
    assert json.loads(Path("out.json").read_text()) == summary(tree)
    assert os.stat("out.json").st_mode & 0o777 == 0o600


@pytest.mark.parametrize("flags", [
    "--format nope", "--weight heavy", "--sort ,", "--pid x", "--cpu 3-1", "--time soon",
    "--time 5,1", "--time 50%/3", "--since whenever", "--since 2026-02-31", "--since 1m --until 2m",
    "--percent-limit 101", "-g sideways", "--max-stack 0", "one two", "--label nope",
    "--header --format json", "--kallsyms missing",
])
def test_bad_flags_get_one_line(flags):
    result = mixprof("report", *flags.split(), check=False)
    assert result.returncode == 2 and len(result.stderr.splitlines()) == 1 and not result.stdout


@pytest.mark.sanitized
def test_diff_gives_absolute_and_normalised_changes(tree, slower_tree):
    changes = json.loads(mixprof("diff", tree, slower_tree, "--format", "json").stdout)
    light = next(row["total"] for row in changes["rows"] if row["name"] == "light")
    before, after = (next(f["total"] for f in summary(path)["functions"] if f["name"] == "light")
                     for path in (tree, slower_tree))
    assert (light["before"], light["after"], light["change"]) == (before, after, after - before)
    assert light["share_change"] == pytest.approx(
        100 * (after / changes["after"] - before / changes["before"]), abs=0.01)
    assert light["share_change"] > 0
    assert re.search(rf"\+{light['share_change']:.0f}|\+{int(light['share_change'])}", next(
        line for line in mixprof("diff", tree, slower_tree).stdout.splitlines()
        if line.endswith(" light")))


def test_a_folder_is_merged_and_cut_to_a_window(tree, slower_tree, monkeypatch):
    def utc(nanoseconds):
        return datetime.datetime.fromtimestamp(nanoseconds / 1e9, datetime.timezone.utc)

    first, second = summary(tree), summary(slower_tree)
    os.mkdir("day")
    for path, start in ((tree, first["start_unix_ns"]), (slower_tree, second["start_unix_ns"])):
        shutil.copy(path, f"day/mixprof-{utc(start):%Y%m%dT%H%M%S.%f}"[:-3] + "Z.data")
    for name in ("20010101T000000.000Z", "20010101T000100.000Z"):
        Path(f"day/mixprof-{name}.data").write_text("not a recording")

    assert mixprof_stacks("day") == mixprof_stacks(tree) + mixprof_stacks(slower_tree)
    result = mixprof("report", "-i", "day", "--since", "1h", "--format", "json")
    assert json.loads(result.stdout)["samples"] == first["samples"] + second["samples"]
    assert "T000000.000Z" not in result.stderr and "T000100.000Z" in result.stderr

    between = utc(second["start_unix_ns"] - 100_000)
    monkeypatch.setenv("TZ", "EAST-5:30")
    local = between + datetime.timedelta(hours=5, minutes=30)
    for moment in (f"@{between.timestamp():.6f}", between.isoformat(), f"{local:%H:%M:%S.%f}",
                   f"{local:%Y-%m-%d %H:%M:%S.%f}", f"{between:%H:%M:%S.%f}Z"):
        assert summary("day", "--until", moment)["samples"] == first["samples"]
        assert summary("day", "--since", moment)["samples"] == second["samples"]
    changes = json.loads(mixprof("diff", "day", "--baseline-until", between.isoformat(),
                                 "--since", between.isoformat(), "--format", "json").stdout)
    assert [changes["before"], changes["after"]] == [s["events"][0]["period"]
                                                     for s in (first, second)]
    assert "covers that time" in mixprof("report", "-i", "day", "--until", "2000-01-01",
                                         check=False).stderr


def test_a_folder_that_cannot_be_read_whole_is_an_error(tree):
    os.mkdir("day")
    for name in "a", "b":
        shutil.copy(tree, f"day/{name}.data")
    os.chmod("day/b.data", 0)
    result = run("setpriv", "--bounding-set=-dac_override,-dac_read_search", MIXPROF, "report",
                 "-i", "day", check=False)
    assert result.returncode == 1 and "stopped at b.data" in result.stderr and not result.stdout


def test_a_file_that_fails_after_its_first_samples_is_not_called_skipped(tree):
    os.mkdir("day")
    shutil.copy(tree, "day/a.data")
    stream = subprocess.run([MIXPROF, "record", "-q", "-o", "-", build_native("sampled.c"), "burn",
                             "0.1"], check=True, stdout=subprocess.PIPE).stdout
    # A last record of mixprof's own, from a later version of the format.
    Path("day/b.data").write_bytes(stream + struct.pack("<IHH", 68, 0, 8) * 2
                                   + struct.pack("<IHH8sQQ", 78, 0, 32, b"mixprof", 1, 99))
    result = mixprof("report", "-i", "day", check=False)
    assert result.returncode == 1 and "stopped at b.data" in result.stderr and not result.stdout
