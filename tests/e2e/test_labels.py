"""Labels, counters' kinds and units, and recordings with values from a later version."""

import gzip
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

import installed
from browser import chromium
from hand_made import (ALLOCATION, BYTES, CYCLES, EVENT, EXCEPTION, LOCK, NANOSECONDS, NUMBER,
                       OCCURRENCES, PERF_EVENT, PID, TEXT, HandMade)
from harness import (BUILD, FIXTURES, ROOT, build_native, mixprof, mixprof_stacks, perf_samples,
                     run, summary)

pytestmark = pytest.mark.sanitized

CONTAINER = "3f4b0c1d2e3f" + "a" * 52
HOSTILE = "</script> \"a\\b\"=\x1b[2J\n;,"


def shop(path="perf.data", scale=1):
    """The weights are powers of two, so a sum says which samples it has."""
    recording = HandMade()
    recording.cgroup(7, f"/system.slice/docker-{CONTAINER}.scope")
    recording.sample("parse", 1 << 20, [(TEXT, "type", "String"), (NUMBER, "size", "0")], cgroup=7)
    recording.sample("parse", scale << 21, [(TEXT, "type", "Byte[]"), (NUMBER, "size", "-5")])
    recording.sample("draw", 1 << 22, [(TEXT, "type", "String"), (TEXT, "file", "a.cs")])
    recording.sample("draw", 1 << 23)
    return recording.save(path)


def chosen(*labels):
    flags = [word for label in labels for word in ("--label", label)]
    return sum(mixprof_stacks("perf.data", *flags, weight="period").values()) >> 20


def pprof(*arguments):
    mixprof("report", "-o", "out.pprof")
    return run(installed.pprof(), "-symbolize=none", *arguments, "out.pprof").stdout


def label_sets(path="perf.data"):
    return [(row["labels"], row["samples"]) for row in summary(path)["label_sets"]]


# Choosing and grouping.

def test_a_sample_needs_one_of_the_values_of_each_key():
    shop()
    assert chosen("type=String") == 1 + 4
    assert chosen("type=String", "type=Byte[]") == 1 + 2 + 4
    assert chosen("type=String", "size=0") == 1
    assert chosen("size=-5") == 2
    assert chosen("type=") == 8
    assert chosen("type=Str") == 0
    assert mixprof("script", "--label", "type=String").stdout.count("alloc:") == 2


def test_built_in_keys_are_labels_too():
    shop()
    assert chosen("cgroup=/system.slice") == chosen(f"container={CONTAINER[:12]}") == 1
    assert chosen("comm=app", "process=app", f"pid={PID}", f"tid={PID}", "cpu=0") == 15
    assert chosen("process=other") == chosen("pid=1") == 0
    assert mixprof("report", "--label", "pid=x", check=False).returncode == 2
    assert [row["labels"] for row in summary("perf.data", "-s", "process")["rows"]] == [
        {"process": "app"}]


def test_rows_are_grouped_by_label():
    shop()
    assert mixprof("report", "-s", "type", "-t", ",", "--show-total-period").stdout.endswith(
        f"type\n53.33%,{8 << 20},-\n33.33%,{5 << 20},String\n13.33%,{2 << 20},Byte[]\n")
    rows = summary("perf.data", "-s", "size,label:file,container")["rows"]
    assert [(row["labels"], row["container"], row["self"] >> 20) for row in rows] == [
        ({"size": None, "file": None}, "", 8), ({"size": None, "file": "a.cs"}, "", 4),
        ({"size": -5, "file": None}, "", 2), ({"size": 0, "file": None}, CONTAINER, 1)]


def test_diff_matches_and_filters_by_label():
    text = mixprof("diff", shop("old"), shop("new", scale=3), "-s", "type", "--label",
                   "type=Byte[]").stdout
    assert re.search(r"\+4.00 MiB  Byte\[\]\n$", text) and "String" not in text


@pytest.mark.parametrize("arguments", [
    "report --sort nope", "report -F nope", "report --label nope=1 --format folded",
    "script --label nope=1", "diff perf.data perf.data --sort sym,nope",
])
def test_a_key_that_no_sample_has_is_refused_with_those_that_exist(arguments):
    shop()
    result = mixprof(*arguments.split(), check=False)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert "'nope'; use type, size, file, comm, process, cgroup, container" in result.stderr


def test_exports_have_the_labels():
    shop()
    assert label_sets() == [({"type": "String", "size": 0}, 1), ({"type": "Byte[]", "size": -5}, 1),
                            ({"type": "String", "file": "a.cs"}, 1)]
    assert mixprof("script", "-F", "labels").stdout.splitlines() == [
        " type=String size=0", " type=Byte[] size=-5", " type=String file=a.cs", ""]
    raw = pprof("-raw")
    assert all(label in raw for label in ("type:[Byte[]]", "size:[0 size]", "size:[-5 size]",
                                          f"container:[{CONTAINER}]"))
    assert "accounting for 5MB" in pprof("-top", "-tagfocus=type=String")


def test_hostile_labels_stay_text():
    key = HOSTILE.replace(",", "").replace("=", "")
    recording = HandMade()
    recording.sample("draw", 1, [(TEXT, key, HOSTILE), (TEXT, "self", "x"),
                                 (NUMBER, "n", '1,"self":2')])
    recording.save()
    row, = summary("perf.data", "-s", f"{key},self,n", "--label", f"{key}={HOSTILE}")["rows"]
    assert (row["self"], row["labels"]) == (1, {key: HOSTILE, "self": "x", "n": '1,"self":2'})
    for text in (mixprof("report", "-s", f"{key},sym").stdout, pprof("-raw"),
                 mixprof("report", "-s", "nope", check=False).stderr):
        assert "\\x1b[2J\\x0a;" in text and "\x1b" not in text
    line, = mixprof("script", "-F", "labels").stdout.splitlines()
    assert shlex.split(line)[1:] == ["self=x", 'n=1,"self":2'] and "\x1b" not in line
    assert b"\x1b[2J" not in gzip.decompress(Path("out.pprof").read_bytes())


# Producers.

@pytest.mark.parametrize("flags", [[], ["-z"], ["-o", "-"], ["--off-cpu"]], ids=" ".join)
def test_record_labels_every_sample_and_perf_reads_the_file(flags):
    result = mixprof("record", "-e", "cpu-clock", "--label", "env=test", "--label", "gone=1",
                     "--label", "env=prod, eu", "--label", "gone=", *flags, "--",
                     build_native("sampled.c"), "burn", 0.1, text=False)
    if "-" in flags:
        Path("perf.data").write_bytes(result.stdout)
    counts = [event["samples"] for event in summary()["events"]]
    assert label_sets() == [({"env": "prod, eu"}, counts[0])]
    lines = mixprof("script", "-F", "labels").stdout.splitlines()
    assert [line.partition(" wait=")[0] for line in lines] == [' env="prod, eu"'] * sum(counts)
    assert len(perf_samples()) == sum(counts)


@pytest.mark.parametrize("label, message", [
    ("env", "KEY=VALUE"), ("=x", "KEY=VALUE"), ("a,b=x", "no comma"), ("k" * 129 + "=x", "128"),
    ("comm=x", "already has"), ("big=" + "x" * 32000, "at most 32000 bytes"),
], ids=lambda text: text[:10])
def test_record_refuses_a_bad_label(label, message):
    result = mixprof("record", "--label", label, "true", check=False)
    assert result.returncode == 2 and message in result.stderr and not Path("perf.data").exists()


def test_the_agent_stores_its_labels_in_each_recording():
    result = mixprof("agent", "--dir", "out", "--interval", "250ms", "--max-cpu", 100, "-F", 999,
                     "--label", "zone=eu-1", "--label", "container=mine", "--",
                     build_native("sampled.c"), "burn", 1)
    assert "container=mine is not stored" in result.stderr
    reports = [report for report in map(summary, Path("out").glob("*.data")) if report["samples"]]
    assert len(reports) > 1
    for report in reports:
        assert sum(row["samples"] for row in report["label_sets"]
                   if row["labels"]["zone"] == "eu-1") == report["samples"]


def test_the_library_takes_and_gives_labels_and_units():
    run("gcc", "-Wall", "-Werror", f"-I{ROOT}/userspace/include",
        ROOT / "tests/workloads/print_labels.c", next(BUILD.glob("libmixprof.so*")),
        f"-Wl,-rpath,{BUILD}", "-o", "print_labels")
    assert run("./print_labels", shop()).stdout.splitlines()[1::2] == [
        f"{BYTES} type=Byte[] size=#-5", f"{BYTES}"]
    live = run("./print_labels", build_native("sampled.c"), "burn", 0.05).stdout
    assert set(live.splitlines()) == {f"{NANOSECONDS} env=test"}


def test_the_first_recording_with_labels_still_opens_whole():
    """This file stands for users' old recordings, so never make it again."""
    path = shutil.copy(FIXTURES / "recording-v1-labels.data", "perf.data")
    result = mixprof("report", "--format", "folded", "--weight", "samples", "--label", "env=prod")
    assert result.stdout == (FIXTURES / "recording-v1-labels.folded").read_text()
    assert label_sets() == [({"env": "prod", "note": "a b"}, len(perf_samples(path)))]


# Kinds and units.

@pytest.mark.parametrize("kind, unit, names, total, in_pprof, in_speedscope", [
    (ALLOCATION, BYTES, ("allocation", "bytes", "bytes"), "3.00 MiB\n", "bytes", "bytes"),
    (LOCK, NANOSECONDS, ("lock", "nanoseconds", "nanoseconds"), "3.15 ms\n", "nanoseconds",
     "nanoseconds"),
    (EXCEPTION, OCCURRENCES, ("exception", "count", "occurrences"), "3,145,728 events\n", "count",
     "none"),
    (PERF_EVENT, CYCLES, ("perf_event", "count", "cycles"), "3,145,728 cycles\n", "count", "none"),
    (77, 77, ("unknown", "count", "occurrences"), "3,145,728 events\n", "count", "none"),
])
def test_outputs_follow_the_stored_unit_and_not_the_name(kind, unit, names, total, in_pprof,
                                                         in_speedscope):
    recording = HandMade("offcpu-time", kind, unit)
    recording.sample("parse", 3 << 20)
    event, = summary(recording.save())["events"]
    assert (event["kind"], event["unit"], event["period_unit"]) == names
    assert f"1 sample, {total}" in mixprof("report").stdout
    assert f"offcpu-time/{in_pprof}" in pprof("-raw")
    document = json.loads(mixprof("report", "--format", "speedscope").stdout)
    assert document["profiles"][0]["unit"] == in_speedscope


@pytest.mark.parametrize("name, flags, kind", [
    ("offcpu-time", 0, "off_cpu"), ("blocked", 4, "off_cpu"), ("timer", 2, "wall_clock")])
def test_a_file_with_no_units_gets_them_from_its_flags_or_perfs_name(name, flags, kind):
    recording = HandMade(name, kind=None, flags=flags)
    recording.sample("parse", 1)
    event, = summary(recording.save())["events"]
    assert (event["kind"], event["unit"], event[kind]) == (kind, "nanoseconds", True)


def test_perf_reads_a_counter_that_has_no_perf_event_under_any_name():
    mixprof("record", "-e", "cpu-clock", "--off-cpu", "--", "sh", "-c", "sleep 0.01; sleep 0.01")
    path = Path("perf.data")
    path.write_bytes(path.read_bytes().replace(b"offcpu-time", b"other-waits"))
    event = summary()["events"][1]
    assert (event["name"], event["kind"]) == ("other-waits", "off_cpu")
    periods = [sample.period for sample in perf_samples() if sample.event == "other-waits"]
    assert sum(periods) == event["period"] >= 20_000_000


def test_the_flame_graph_shows_bytes():
    mixprof("report", "-i", shop(), "-o", "page.html")
    with chromium() as browser:
        browser.open("page.html")
        assert {"3.00 MiB", "12.0 MiB", "15.0 MiB"} <= set(browser.texts("td"))


# What a later version may write.

@pytest.mark.parametrize("stream, sample, entry, warns", [
    ({"role": 99}, {}, None, False),
    ({"module_kind": 99}, {}, None, False),
    ({"cause": 99}, {}, None, True),
    ({"build_id": bytes(range(32))}, {}, None, False),
    ({"flags": 1 << 40}, {"flags": 1 << 15}, None, False),
    ({"trailer": b"\xff" * 11}, {}, (EVENT, 1, PID, PID, 0, 0, 0, 0), False),
    ({"first_entry": (99, b"\xff" * 9)}, {}, (99, b"\xff" * 9), False),
    ({}, {"truncation": 99}, None, True),
    ({}, {}, (EVENT, 1, PID, PID, 99, b"\xff" * 3), False),
    ({}, {}, (EVENT, 1, PID, PID, 0, 1 << 32, b"\xff" * 3), False),
    ({}, {}, (EVENT, 1, PID, PID, 2, 1 << 32, 5, 5, "", 0), False),
    ({}, {}, (EVENT, 1, PID, PID, 2, 99, 5, 5, "", 20000, bytes(20000)), False),
], ids=["role", "module-kind", "cause", "build-id", "flags", "trailing-fields", "entry",
        "truncation", "event", "tally", "runtime-event", "long-detail"])
def test_unknown_values_are_not_damage(stream, sample, entry, warns):
    recording = HandMade(**stream)
    if entry:
        recording.entry(*entry)
    recording.sample("parse", 5, [(99, "future", "value"), (TEXT, "env", "prod")], **sample)
    result = mixprof("report", "-i", recording.save(), "--format", "json")
    report = json.loads(result.stdout)
    assert "damaged" not in result.stderr and ("a newer mixprof" in result.stderr) == warns
    assert (report["lost"], report["functions"][0]["name"], "runtime" in report) == (
        0, "parse", False)
    assert report["label_sets"] == [
        {"labels": {"future": "value", "env": "prod"}, "samples": 1, "period": 5}]
    assert "damaged" not in mixprof("symbols").stderr
