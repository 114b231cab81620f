"""mixprof stat beside perf stat."""

import json
import os
import re
import signal
from pathlib import Path

import pytest

import installed
from harness import MIXPROF, WITH_TRACEFS, background, build_mono, build_native, mixprof, run
from test_tracing import WRITE, native


def faults():
    return build_native("counted.c"), "faults", 40000


def both(*flags):
    return [run(*tool, "stat", *flags).stderr for tool in ([MIXPROF], [*WITH_TRACEFS, "perf"])]


def counts(text):
    return {row[2]: float(row[0]) for row in (line.split(",") for line in text.splitlines())
            if len(row) == 7}


@pytest.mark.sanitized
def test_counts_are_those_of_perf():
    ours, theirs = map(counts, both("-x,", "-e", "{page-faults,minor-faults:u},major-faults",
                                    "--", *faults()))
    assert ours == pytest.approx(theirs, rel=0.01) and ours["page-faults"] > 40000
    ours, theirs = map(counts, both("-x,", "-e", WRITE, "--filter", "fd == 207", native(), "write"))
    assert ours == theirs == {WRITE: 7500}


def test_the_clock_is_that_of_perf_in_the_same_run():
    with background(build_native("counted.c"), "spin", 100) as spinner:
        flags = ("stat", "-x,", "-e", "task-clock", "-p", spinner.pid)
        # The spinner runs only while both are counting.
        spinner.send_signal(signal.SIGSTOP)
        mixprof(*flags, "-o", "ours", "perf", *flags, "-o", "theirs", "sh", "-c",
                f"kill -CONT {spinner.pid}; sleep 0.5; kill -STOP {spinner.pid}; sleep 0.1")
    ours, theirs = (counts(Path(name).read_text())["task-clock"] for name in ("ours", "theirs"))
    assert ours == pytest.approx(theirs, rel=0.01) and ours > 10


@pytest.mark.parametrize("flags", [
    [], ["-r", 3], ["-I", 100], ["-a"], ["-a", "-A"], ["-a", "-G", "/,/,/"],
    ["--per-thread", "-p"]])
def test_the_layouts_are_those_of_perf(flags):
    def shape(text):
        return {re.sub(r"[KMG]?/sec", "/sec", re.sub(r"\s*[\d.]*\d", "0", line))
                for line in text.splitlines()}

    with background(build_native("counted.c"), "spin", 100) as spinner:
        command = [build_native("counted.c"), "spin", 0.05]
        if "-I" in flags:
            # An idle interval has lines of its own, so both tools must see one.
            command = ["sh", "-c", '"$@"; sleep 0.6', "sh", *command]
        flags = ["-e", "task-clock,page-faults,cs", *flags, *[spinner.pid] * ("-p" in flags),
                 "--", *command]
        ours, theirs = map(shape, both("-x;", *flags))
        # perf leaves out the rate in some modes.
        assert {line.rsplit(";", 2)[0] for line in ours} == {
            line.rsplit(";", 2)[0] for line in theirs}
        ours, theirs = ([{key: type(value) for key, value in json.loads(line).items()}
                         for line in text.splitlines()] for text in both("-j", *flags))
        assert ours[0] == theirs[0] and list(ours[0]) == list(theirs[0])
        ours, theirs = ({re.sub(r"\s+", "", re.sub(r"(?<=.)#.*|[\d,.]", "", line))
                         for line in text.splitlines()} for text in both(*flags))
        assert {line.removesuffix("(+-%)") for line in ours} == {
            line.removesuffix("(+-%)") for line in theirs}


def test_the_defaults_the_status_and_the_limits():
    result = mixprof("stat", "-d", "sh", "-c", "echo out; exit 3", check=False)
    assert (result.returncode, result.stdout) == (3, "out\n")
    assert re.search(r"msec task-clock +# +[\d.]+ CPUs utilized", result.stderr)
    assert re.search(r"(<not supported>|\d) +L1-dcache-loads", result.stderr)
    text = mixprof("stat", "-x,", "-e", "cs", "-I", 20, "--interval-count", 3, "sleep", 60).stderr
    assert len(text.splitlines()) == 3
    assert "seconds time elapsed" in mixprof("stat", "--timeout", 20, "sleep", 60).stderr
    assert "needs -a" in mixprof("stat", "-A", "true", check=False).stderr
    assert "no process" in mixprof("stat", "-p", 2**22 - 1, check=False).stderr
    assert "mixprof record" in mixprof("stat", "-e", "alloc", "true", check=False).stderr


@pytest.mark.parametrize("runtime", ["mono", "dotnet"])
def test_a_managed_target_has_its_collections_and_compilations(runtime):
    if runtime == "mono":
        result = mixprof("stat", "-x,", "-e", "cs", "mono", build_mono("RuntimeEvents.cs"))
        assert counts(result.stderr)["gc-collections"] >= int(result.stdout.split()[-1]) > 0
    else:
        result = mixprof("stat", "-x,", "-e", "cs", *installed.build_dotnet("Traced.cs", 10),
                         "loop", env=dict(os.environ, TMPDIR=os.getcwd()))
    assert all(counts(result.stderr)[name] > 0
               for name in ("gc-collections", "gc-pause-time", "jit-methods", "jit-time"))
