"""Reads .nettrace files: public ones, cut ones, and fresh ones from .NET."""

import gzip
import json
import os
from pathlib import Path

import pytest

import installed
from harness import assert_share, mixprof, mixprof_stacks, public_sample, run, summary
from known_stacks import CALLS, in_program, program_method

SINGLE_THREAD = "nettrace/dotnet-5.0-SampleProfiler-single-thread.golden.nettrace"


def sample_count(report):
    return sum(event["samples"] for event in report["events"])


@pytest.mark.parametrize("name, samples, compiled", [
    (Path(SINGLE_THREAD).name, 5564, 0),
    ("eventpipe-dotnetcore3.0-win-x64-objver4.nettrace.gz", 35161, 53),
    ("eventpipe-dotnetcore5.0-win-x64-arraytypes.nettrace", 0, 0),
    ("eventpipe-dotnetcore6.0-win-x64-executioncheckpoints.nettrace", 0, 0),
    ("mixed_managed_external_samples.nettrace", 6331, 0),
])
def test_public_traces_have_their_known_counts(name, samples, compiled):
    data = public_sample(f"nettrace/{name}").read_bytes()
    result = mixprof("report", "-i", "-", "--format", "json", text=False,
                     input=gzip.decompress(data) if name.endswith(".gz") else data)
    report = json.loads(result.stdout)
    assert b"offset" not in result.stderr
    report["events"] = [event for event in report["events"]
                        if event["kind"] not in ("allocation", "lock", "exception")]
    assert sample_count(report) == samples
    assert report.get("runtime", {}).get("jit", {}).get("count", 0) == compiled
    assert all(event["wall_clock"] for event in report["events"])


def test_methods_named_only_in_the_rundown_get_their_time():
    stacks = mixprof_stacks(public_sample(SINGLE_THREAD), weight="period")

    def time_in(caller):
        return sum(period for stack, period in stacks.items() if len(stack) > 1
                   and f":{caller} (" in stack[-2] and stack[-1].endswith(":Work (int)"))

    # The figures of the project that published the file.
    assert time_in("Slow") == pytest.approx(6511759978, rel=0.01)
    assert time_in("Fast") == pytest.approx(1639660012, rel=0.01)


def test_netperf_is_refused_by_name():
    path = public_sample("nettrace/eventpipe-dotnetcore2.1-linux-x64-tracelogging.netperf")
    result = mixprof("report", "-i", path, check=False)
    assert result.returncode == 1 and "NetPerf" in result.stderr


def test_a_later_version_is_refused_by_name():
    Path("new.nettrace").write_bytes(b"Nettrace\0\0\0\0\7\0\0\0\0\0\0\0" + bytes(64))
    result = mixprof("report", "-i", "new.nettrace", check=False)
    assert result.returncode == 1 and "version 7" in result.stderr


def test_a_cut_trace_gives_what_is_whole():
    data = public_sample(SINGLE_THREAD).read_bytes()
    counts = []
    for size in [*range(150, len(data), len(data) // 12), len(data) - 1]:
        Path("cut.nettrace").write_bytes(data[:size])
        result = mixprof("report", "-i", "cut.nettrace", "--format", "json")
        assert f"cut off at offset {size}" in result.stderr
        counts.append(sample_count(json.loads(result.stdout)))
    assert counts == sorted(counts) and len(set(counts)) > 8 and counts[-1] == 5564


@pytest.mark.parametrize("version", installed.DOTNET_VERSIONS)
def test_a_fresh_trace_has_the_known_stacks(version):
    run(*installed.build_dotnet("KnownStacks.cs", version), 0.7, "plain", "virtuals", "allocation",
        env={**os.environ, "DOTNET_EnableEventPipe": "1",
             "DOTNET_EventPipeOutputPath": "fresh.nettrace"})

    def is_right(stack):
        own = [name for name in map(program_method, stack) if name]
        return program_method(stack[0]) == "Program.Main" and all(
            callee in CALLS[caller] for caller, callee in zip(own, own[1:]))

    stacks = mixprof_stacks("fresh.nettrace")
    assert_share(stacks, is_right, 0.97, among=in_program, minimum=20)
    assert any(stack[-1:] == ("Known.Work:Spin (int)",) for stack in stacks)
    assert summary("fresh.nettrace")["runtime"]["jit"]["count"] > 10
