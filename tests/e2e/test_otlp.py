"""OTLP profiles, from `report` and from the agent, as OpenTelemetry's own bindings read them."""

import collections
import os
import re
import socket
import time

import pytest

import installed
import otlp
from harness import FIXTURES, build_native, mixprof, mixprof_stacks, run, summary

HOSTILE = "</script> \"a\\b\"='\x1b[2J\n;{},é"


def assert_same_as_recording(samples, path):
    """For a recording of one event."""
    sent, stored = collections.Counter(), collections.Counter()
    for sample in samples:
        sent[frozenset(otlp.stored_labels(sample).items())] += sample["value"]
    for row in summary(path)["label_sets"]:
        stored[frozenset({"host": socket.gethostname(), **row["labels"]}.items())] += row["period"]
    assert sent == stored
    for pid in {sample["attributes"]["process.pid"] for sample in samples}:
        assert otlp.stacks(s for s in samples if s["attributes"]["process.pid"] == pid) == (
            mixprof_stacks(path, "--pid", pid, weight="period"))


def linked(samples):
    """The samples of tagged_faults.c's requests, after checking that each has its own ids."""
    found = [sample for sample in samples
             if sample["link"] and sample["frames"][-1]["name"] in ("odd", "even")]
    for sample in found:
        request = int(sample["attributes"]["request"])
        assert sample["link"] == [f"{0xabcdef:016x}{request:016x}", f"{request:016x}"]
        assert sample["frames"][-1]["name"] == sample["attributes"]["http.route"]
        assert not {"span_id", "trace_id"} & set(sample["attributes"])
    return found


@pytest.mark.sanitized
def test_a_report_has_the_stacks_values_labels_and_spans_of_its_recording():
    program = build_native("tagged_faults.c")
    started = time.time_ns()
    mixprof("record", "-e", "page-faults", "-c", 1, "--label", "zone=eu", program, 300, HOSTILE,
            env={**os.environ, "OTEL_SERVICE_NAME": HOSTILE})
    mixprof("report", "-o", "out.otlp")
    samples = otlp.decode("out.otlp")
    assert_same_as_recording(samples, "perf.data")
    sample = linked(samples)[-1]
    assert sample["resource"].items() >= {
        "service.name": HOSTILE, "host.name": socket.gethostname(), "zone": "eu"}.items()
    assert sample["attributes"].items() >= {"note": HOSTILE, "thread.name": program.name}.items()
    assert sample["type"] == "page_faults:count"
    assert started < sample["start"] < sample["start"] + sample["duration"] < time.time_ns()
    build_id = re.search(r"Build ID: (\w+)", run("readelf", "-n", program).stdout)[1]
    assert sample["frames"][-1].items() >= {
        "file": str(program), "process.executable.build_id.gnu": build_id,
        "profile.frame.type": "native"}.items()


def test_each_event_is_a_profile_of_its_own():
    mixprof("record", "--off-cpu", "-e", "cpu-clock,page-faults", "-F", 999,
            build_native("sampled.c"), "block")
    mixprof("report", "-o", "out.otlp")
    totals = collections.Counter()
    for sample in otlp.decode("out.otlp"):
        totals[sample["type"]] += sample["value"]
    types = {"cpu-clock": "cpu:nanoseconds", "page-faults": "page_faults:count"}
    assert totals == {types.get(event["name"], "off_cpu:nanoseconds"): event["period"]
                      for event in summary()["events"] if event["period"]}


def test_a_recording_of_the_first_release_is_exported_whole():
    path = FIXTURES / "recording-v1-mono.data"
    mixprof("report", "-i", path, "--weight", "samples", "-o", "out.otlp")
    samples = otlp.decode("out.otlp")
    assert {sample["type"] for sample in samples} == {"samples:count"}
    assert otlp.stacks(samples) == mixprof_stacks(path)


def test_a_frame_says_which_runtime_it_is_of():
    mixprof("record", "-e", "cpu-clock", "-F", 999, installed.python_313(), "-c",
            "import time\ndef handle_request():\n while time.process_time() < 0.5: pass\n"
            "handle_request()")
    mixprof("report", "-o", "out.otlp")
    frames = [frame for sample in otlp.decode("out.otlp") for frame in sample["frames"]]
    assert {frame["profile.frame.type"] for frame in frames
            if "handle_request" in frame["name"]} == {"cpython"}
    assert "kernel" in {frame.get("profile.frame.type") for frame in frames}
