"""Instructions, lines, branches and memory accesses, against perf and against known loops."""

import collections
import re
from pathlib import Path
from struct import pack

import pytest

import installed
from harness import MIXPROF, WORKLOADS, build_mono, build_native, mixprof, public_sample, run


def shares(text):
    return {address: float(share)
            for share, address in re.findall(r"(?m)^ *([\d.]+) +: +([0-9a-f]+): ", text)}


@pytest.mark.sanitized
@pytest.mark.parametrize("recorder", ["perf", MIXPROF], ids=["perf", "mixprof"])
def test_each_instruction_has_the_share_that_perf_gives(recorder):
    run(recorder, "record", "-o", "perf.data", "-e", "cpu-clock:u", "-F", 4999, "--",
        build_native("traced.c"), "threads")
    text = mixprof("annotate", "probed").stdout
    assert shares(text) == shares(run("perf", "annotate", "--stdio", "probed").stdout)
    assert sum(shares(text).values()) == pytest.approx(100, abs=0.1)
    assert re.search(r"traced\.c:\d+  for \(volatile", text.splitlines()[1])
    assert mixprof("annotate").stdout.startswith(text)
    assert "did you mean 'probed'" in mixprof("annotate", "prboed", check=False).stderr


def loop_of(language):
    if language == "java":
        run("javac", "-g", "-d", ".", WORKLOADS / "HotLine.java")
        return ["java", "-XX:CompileCommand=dontinline,HotLine::loop", "HotLine"], "HotLine.java"
    if language == "python":
        return ["/usr/bin/python3", WORKLOADS / "traced.py", "loop"], "traced.py"
    if language == "mono":
        return ["mono", "--debug", build_mono("Traced.cs", "-debug"), "loop"], "Traced.cs"
    return [*installed.build_dotnet("Traced.cs", 10, "-debug:portable"), "loop"], "Traced.cs"


@pytest.mark.parametrize("language", ["dotnet", "mono", "java", "python"])
def test_a_loops_line_is_the_hottest(language):
    command, source = loop_of(language)
    mixprof("record", "--code", "-e", "cpu-clock:u", *command)
    text = mixprof("annotate").stdout.split("Percent | ")[1]
    hot = [line.endswith(" hot") for line in (WORKLOADS / source).read_text().splitlines()]
    assert re.search(r"\b[Ll]oop\b", text.splitlines()[0]), text
    assert re.match(rf" +(9\d|100|[78]\d)\.\d+ : {source}:{hot.index(True) + 1} ",
                    text.splitlines()[1]), text
    if language == "python":
        assert not shares(text)
    else:
        assert re.search(r"div", text) and sum(shares(text).values()) == pytest.approx(100, abs=1)


def test_jit_code_is_stored_only_on_request():
    mixprof("record", "-e", "cpu-clock:u", *loop_of("mono")[0])
    assert "record with --code" in mixprof("annotate", "Traced:Loop").stdout


def tool_rows(tool, *flags):
    text = run(tool, "report", "--stdio", "-n", "-t", "|", *flags).stdout
    found = [[re.sub(r"^\[.\] ", "", cell.strip()) for cell in line.split("|")]
             for line in text.splitlines() if line and line[0] != "#"]
    totals = collections.Counter()
    for row in found:
        cells = [re.sub("^((0x)?0{16}|-)$", "0", cell) for cell in row[2:]]
        # perf prints a count of cycles as a signed short.
        totals[tuple(str(int(cell) & 0xffff) if cell[0] == "-" else cell
                     for cell in cells)] += int(row[1])
    return totals


@pytest.mark.sanitized
@pytest.mark.parametrize("keys", [[], ["--sort", "mispredict"], ["--sort", "dso_from,dso_to"]])
def test_a_public_recordings_branches_are_as_in_perf(keys):
    path = next(public_sample("").rglob("perf.data.branch-4.14"))
    ours, theirs = (tool_rows(tool, "-b", *keys, "-i", path) for tool in (MIXPROF, "perf"))
    assert ours == theirs and sum(ours.values()) == 416
    flags = ("script", "-i", path, "-F", "brstack")
    assert mixprof(*flags).stdout.split() == run("perf", *flags).stdout.split()


def write_accesses(accesses):
    """A perf.data in pipe mode, with an address, a latency and a data source for each sample."""
    sample_type = 1 | 2 | 4 | 8 | 256 | 1 << 14 | 1 << 15
    attr = pack("<IIQQQQQ", 4, 128, 0x1cd, 1000, sample_type, 0, 0).ljust(128, b"\0")
    header = b"PERFILE2" + pack("<QIHH", 16, 64, 0, 144) + attr + pack("<Q", 1)
    Path("perf.data").write_bytes(header + b"".join(
        pack("<IHHQIIQQQQQ", 9, 2, 64, 0x1000, 1, 1, time + 1, 0x2000, 1000, weight,
             2 | (2 | level) << 5 | snoop << 19 | 10 << 26)
        for time, (level, snoop, weight) in enumerate(accesses)))


@pytest.mark.sanitized
def test_memory_accesses_are_weighed_as_in_perf():
    write_accesses([(8, 2, 5)] * 30 + [(0x20, 2, 14)] * 5 + [(0x40, 0x10, 90)] * 2
                   + [(0x80, 8, 300)])
    flags = ("--mem-mode", "--sort", "mem,snoop,tlb")
    assert tool_rows(MIXPROF, *flags) == tool_rows("perf", *flags)
    ours, theirs = (re.findall(r"([\d.]+)% .*?(Local RAM|L\d) hit", text) for text in (
        mixprof("report", "--mem-mode").stdout, run("perf", "report", "--mem-mode").stdout))
    assert ours == theirs and ours[0] == ("42.86", "Local RAM")
    assert "record with -b" in mixprof("report", "-b", check=False).stderr
