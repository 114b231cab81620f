"""OTLP profiles, from `report` and from the agent, as OpenTelemetry's own bindings read them."""

import collections
import os
import re
import socket
import time
from pathlib import Path

import pytest

import installed
import otlp
from agents import (ACCEPTED, REFUSED, agent, mutual_tls, recordings, serve_tagged_requests,
                    spooled, without_proxies)
from conditions import THOROUGH
from harness import FIXTURES, build_native, mixprof, mixprof_stacks, run, summary, wait_until

HOSTILE = "</script> \"a\\b\"='\x1b[2J\n;{},é"
PUSH = ("--push-format", "otlp")


@pytest.fixture
def collector():
    with otlp.Collector().serving() as serving:
        yield serving


@pytest.fixture
def busy(cgroup):
    cgroup.start(build_native("sampled.c"), "burn", 600)
    return "-G", cgroup.name, "--interval", "250ms", *PUSH


def variables(**settings):
    return {f"OTEL_EXPORTER_OTLP_{name}": str(value) for name, value in settings.items()}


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
    found = [sample for sample in samples if "request" in sample["attributes"]
             and sample["frames"][-1]["name"] in ("odd", "even")]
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
    mixprof("record", "-e", "page-faults", "-c", 1, "--label", "zone=eu", program, 1, 300,
            HOSTILE, env={**os.environ, "OTEL_SERVICE_NAME": HOSTILE})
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


@pytest.mark.sanitized
def test_a_collector_gets_what_the_recordings_hold(cgroup, collector):
    count = 100000 if THOROUGH else 500
    container = "a1" * 32
    Path("logs").mkdir()
    Path(f"logs/cart-7d9_shop_web-{container}.log").touch()
    long = "é\"" * 3500
    with agent("-G", cgroup.name, "-e", "page-faults", "-c", 1, "--container-logs", "logs", *PUSH,
               "--push", collector.url, "--max-push", "32K", "--label", f"a.long-one={long}",
               "--interval", "2s") as running:
        cgroup.start("sleep", 600, under="system.slice/bill@2.service")
        serve_tagged_requests(cgroup, count, HOSTILE, under=f"cri-containerd-{container}.scope",
                              OTEL_RESOURCE_ATTRIBUTES="service.version=7",
                              OTEL_SERVICE_NAME=HOSTILE)
        running.stop()
    samples = collector.samples()
    assert_same_as_recording(samples, "out")
    requests = linked(samples)
    spans = {sample["link"][1] for sample in requests}
    print(f"{len(spans)} of {count} requests in {len(collector.messages)} messages")
    assert len(spans) > count / 2 and requests[-1]["attributes"]["note"] == HOSTILE
    assert requests[-1]["resource"] == {
        "service.name": HOSTILE, "service.version": "7", "host.name": socket.gethostname(),
        "k8s.namespace.name": "shop", "k8s.pod.name": "cart-7d9", "k8s.container.name": "web",
        "container.id": container, "a.long-one": long}
    assert "bill@2.service" in {sample["resource"].get("systemd.unit.name") for sample in samples}
    assert max(map(len, collector.messages)) <= 32 << 10 and not spooled()


@pytest.mark.sanitized
@pytest.mark.threads
def test_only_the_statuses_that_the_specification_names_are_retried(busy, collector):
    refusals = [(400, b"\x08\x03\x12\x09bad thing", {}), (500, "", {}), (408, "", {}),
                (200, b"\x0a\x06\x08\x01\x12\x02no", {})]
    answers = [*refusals, (429, "", {"Retry-After": 1}),
               *((status, "", {}) for status in (502, 503, 504))]
    collector.obstacle = lambda request: answers and answers.pop(0)
    with agent(*busy, "--push", collector.url + otlp.PATH, "--service", "shop") as running:
        wait_until(lambda: not answers and "answers again" in running.log() and not spooled())
        assert running.metrics()[REFUSED] == 4 and running.metrics()["push_retries_total"] == 4
        running.stop()
    sent = collections.Counter(request.body for request in collector.requests)
    were_retried = [sent[request.body] > 1 for request in collector.requests[:8]]
    assert were_retried == [False] * 4 + [True] * 4
    assert len(collector.messages) == len(sent) - 4
    assert collector.requests[5].time - collector.requests[4].time >= 1
    assert "refused: status 400, bad thing" in running.log()


def test_the_variables_of_an_exporter_are_obeyed_and_its_headers_stay_secret(busy):
    context = mutual_tls()
    with otlp.Collector(context).serving() as collector:
        collector.path = "/mine/"
        answers = [lambda: (503, "hunter2,= is no key", {}), lambda: time.sleep(1)]
        collector.obstacle = lambda request: answers and answers.pop(0)()
        with agent(*busy, "-z", 0, "--tenant", "flag", **variables(
                ENDPOINT=collector.url + "/other", PROFILES_ENDPOINT=collector.url + "/mine/",
                HEADERS="unused=1", COMPRESSION="gzip", PROFILES_COMPRESSION="none",
                PROFILES_HEADERS=" api-key = Key%20hunter2%2C=,x-scope-orgid=variable,",
                PROTOCOL="http/protobuf", PROFILES_PROTOCOL="", TIMEOUT=500,
                CERTIFICATE="server.pem", CLIENT_CERTIFICATE="client.pem",
                CLIENT_KEY="client.key")) as running:
            running.wait_for(ACCEPTED, 1)
            assert running.metrics()["push_retries_total"] >= 2
            running.stop()
    headers = collector.requests[-1].headers
    assert (headers["api-key"], headers.get_all("X-Scope-OrgID")) == ("Key hunter2,=", ["flag"])
    assert "unused" not in headers and "Content-Encoding" not in headers and collector.samples()
    assert "status 503" in running.log()
    assert not any(b"hunter2" in path.read_bytes() for path in (running.log_path, *recordings()))


def test_the_endpoint_for_all_signals_gets_the_path_and_gzip(busy, collector):
    collector.path = "/base" + otlp.PATH
    with agent(*busy, **variables(ENDPOINT=collector.url + "/base/")) as running:
        running.wait_for(ACCEPTED, 1)
    assert collector.requests[0].headers["Content-Encoding"] == "gzip"


@pytest.mark.parametrize("flags, settings, message", [
    ([], dict(ENDPOINT=""), "needs --push or OTEL_EXPORTER_OTLP_ENDPOINT"),
    ([], dict(PROFILES_ENDPOINT="hunter2"), "PROFILES_ENDPOINT takes a URL"),
    ([], dict(PROTOCOL="grpc"), "only http/protobuf"),
    ([], dict(COMPRESSION="zstd"), "gzip or none"),
    ([], dict(TIMEOUT="5s"), "milliseconds"),
    ([], dict(HEADERS="key=hunter2%0D%0Ab: c"), "no control characters"),
    ([], dict(HEADERS="hunter2"), "NAME=VALUE"),
    (["--label", "host="], {}, "cannot remove"),
    (["--label", "container=a"], {}, "container"),
])
def test_a_bad_setting_is_named_at_the_start(collector, flags, settings, message):
    result = mixprof("agent", "--dir", "out", *PUSH, *flags, "true", check=False, env={
        **without_proxies(), **variables(**{"ENDPOINT": collector.url, **settings})})
    assert result.returncode == 2 and message in result.stderr and "hunter2" not in result.stderr
