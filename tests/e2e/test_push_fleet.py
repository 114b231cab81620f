"""Pushes as a fleet meets them: many services, long outages, bad series, and older spools."""

import collections
import gzip
import os
import shutil
import signal
import time
from pathlib import Path

import pytest

import otlp
import pyroscope
from agents import ACCEPTED, DROPPED, REFUSED, agent, serve_tagged_requests, spooled
from conditions import THOROUGH
from harness import FIXTURES, build_native, mixprof_stacks, summary, wait_until

HOSTILE = "</script> \"a\\b\"='\x1b[2J\n;{},é"
EACH_FAULT = ("-e", "page-faults", "-c", 1)


@pytest.fixture
def server():
    with pyroscope.Server().serving() as serving:
        yield serving
    assert not serving.refusals


def start_services(cgroup, count, milliseconds=50, depth=1):
    """Returns the flags that sample them."""
    parent = cgroup.start(build_native("many_services.c"), count, milliseconds, depth,
                          is_announced=True)
    members = cgroup.path / "cgroup.procs"
    cgroup.stack.callback(lambda: (parent.kill(), wait_until(lambda: not members.read_text())))
    return "-G", cgroup.name, *EACH_FAULT


def pushed_by_service(server):
    counts = collections.Counter()
    for profile in server.profiles:
        counts[profile.labels["service_name"]] += sum(count for _, count, _ in profile.stacks)
    return counts


def recorded_by_service(*left_out):
    rows = summary("out", "-s", "service", "--weight", "samples")["rows"]
    return {row["labels"]["service"]: row["self"] for row in rows
            if row["labels"]["service"] not in left_out}


def test_500_services_cost_a_window_one_flush(cgroup, server):
    server.flush = 0.5
    flags = start_services(cgroup, 500, 500, 20 if THOROUGH else 1)
    with agent(*flags, "--push", server.url, "--interval", "15s") as running:
        if not THOROUGH:
            wait_until(lambda: len(summary("out").get("label_sets", ())) >= 500)
            running.process.send_signal(signal.SIGUSR2)
        for _ in range(4 if THOROUGH else 1):
            running.wait_for(ACCEPTED, 500)
        running.stop()
    assert pushed_by_service(server) == recorded_by_service() and not server.repeats
    windows = collections.Counter(profile.time for profile in server.profiles)
    assert len(server.requests) == len(windows) and max(windows.values()) >= 500
    starts = sorted(windows)
    for start, end in zip(starts, starts[1:]):
        arrival = max(profile.arrival for profile in server.profiles if profile.time == start)
        print(f"{windows[start]} series stored {arrival + 0.5 - end / 1000:.2f} s after their end")


@pytest.mark.parametrize("version", [
    pytest.param("push", marks=[pytest.mark.sanitized, pytest.mark.threads]),
    pytest.param("atomic push", marks=pytest.mark.thorough), "ingest"])
def test_an_outage_and_bad_series_cost_only_those_series(cgroup, server, version):
    # Ten minutes are 40 windows.
    window_count, invalid, over_limit = 40 if THOROUGH else 6, "service-3", "service-5"
    server.has_push_api, server.is_atomic = version != "ingest", version == "atomic push"
    server.obstacle = lambda request: (503, "no healthy upstream", {})
    passing_faults, refused_windows = [None, "unavailable", None], set()

    def check(profile):
        service = profile.labels["service_name"]
        if service == "service-1" and passing_faults:
            raise pyroscope.Refusal(passing_faults.pop(), "at least 1 live replicas required")
        if service == invalid:
            refused_windows.add(profile.time)
        pyroscope.require(service != invalid,
                          f"invalid labels '{pyroscope.quoted(profile.labels)}'")
        pyroscope.require(service != over_limit, "Maximum active series limit exceeded",
                          "resource_exhausted")

    server.check = check
    server.rate, server.burst = 30000, 3000
    with agent(*start_services(cgroup, 8), "--push", server.url, "--interval", "250ms") as running:
        wait_until(lambda: len(spooled()) >= window_count)
        recovery = time.time()
        server.obstacle = lambda request: None
        wait_until(lambda: not passing_faults and server.rate_limited)
        cgroup.stack.close()
        wait_until(lambda: pushed_by_service(server) == recorded_by_service(invalid, over_limit)
                   and running.metrics()[REFUSED] == len(refused_windows))
        metrics = running.metrics()
        running.stop()
    print(f"{len(server.stored)} stored, {server.repeats} of them again, {metrics[REFUSED]:.0f} "
          f"refused, {metrics['spool_profiles']:.0f} waiting, in {len(server.requests)} requests "
          f"and {time.time() - recovery:.1f} s")
    assert metrics[DROPPED] == 0 and refused_windows
    assert running.log().count("dropping") == 1 and "no healthy upstream" in running.log()

    # What the server never takes is given up after an hour.
    for path in spooled():
        path.rename(path.with_name(f"{int(path.stem) - 3601 * 10**9:020}.push"))
    server.rate = server.burst = 1 << 30
    waiting = sum(int(path.read_bytes().split()[4]) for path in spooled())
    with agent("-G", cgroup.name, "--push", server.url, "--interval", "250ms") as running:
        wait_until(lambda: not spooled())
        assert running.metrics()[REFUSED] + running.metrics()[ACCEPTED] == waiting > 0
    assert over_limit not in pushed_by_service(server)


def test_a_series_that_is_always_refused_soon_stops_causing_repeats(cgroup, server):
    server.check = lambda profile: pyroscope.require(
        profile.labels["service_name"] != "service-7", "a complaint that names no series")
    with agent(*start_services(cgroup, 16), "--push", server.url, "--interval", "250ms") as running:
        running.wait_for(REFUSED, 1)
        running.wait_for(REFUSED, 1)
        repeats = server.repeats
        running.wait_for(REFUSED, 2)
        running.stop()
    assert server.repeats == repeats
    assert pushed_by_service(server) == recorded_by_service("service-7")


def test_after_an_internal_error_only_the_series_that_it_lists_are_sent_again(cgroup, server):
    failing = {"service-1", "service-11"}

    def fail_once(profile):
        if profile.labels["service_name"] in failing:
            failing.remove(profile.labels["service_name"])
            raise pyroscope.Refusal(None, "service is unavailable")

    server.check = fail_once
    with agent(*start_services(cgroup, 16), "--push", server.url) as running:
        wait_until(lambda: running.metrics()["push_retries_total"] and not spooled())
        running.stop()
    assert not server.repeats and pushed_by_service(server) == recorded_by_service()


def test_a_series_that_always_meets_an_internal_error_holds_up_no_other(cgroup, server):
    server.is_atomic = True
    server.check = lambda profile: pyroscope.require(
        profile.labels["service_name"] != "service-2", "an error that names no series", None)
    with agent(*start_services(cgroup, 5), "--push", server.url, "--interval", "250ms") as running:
        running.wait_for(ACCEPTED, 8)
        cgroup.stack.close()
        wait_until(lambda: pushed_by_service(server) == recorded_by_service("service-2"))
        assert spooled() and not running.metrics()[REFUSED]


def test_an_expired_token_does_not_cost_the_backlog(cgroup, server):
    flags = "--push", server.url, "--interval", "250ms", "--token-file", "token"
    Path("token").write_text("old")
    server.obstacle = lambda request: (503, "", {})
    with agent(*start_services(cgroup, 1), *flags) as running:
        wait_until(spooled)
        cgroup.stack.close()
        running.stop()
    server.obstacle = lambda request: (request.headers["Authorization"] != "Bearer new"
                                       and (401, "expired", {}))
    with agent("-G", cgroup.name, *flags) as running:
        wait_until(lambda: "status 401" in running.log())
        Path("renewed").write_text("\ufeff new \r\n")
        Path("renewed").rename("token")
        wait_until(lambda: not spooled())
    assert pushed_by_service(server) == recorded_by_service()


def test_the_kind_of_a_wait_counts_against_no_cap(cgroup, server):
    flags = *start_services(cgroup, 520, 200), "--off-cpu", "--push", server.url
    with agent(*flags) as running:
        running.wait_for("samples_written_total", 3 * 520)
        running.stop()
    waits = [profile for profile in server.profiles if "off_cpu" in profile.type]
    assert len(waits) > 500 and all("wait" in tag for profile in waits for tag in profile.tags)


def copy_folder(name):
    shutil.copytree(FIXTURES / name, "out")
    Path("out/spool").chmod(0o700)


def test_the_backlog_is_paced_and_a_new_window_goes_past_it(cgroup, server):
    copy_folder("agent-1")
    kept, = spooled()
    for index in range(100):
        # A damaged file between two keeps them from becoming one request.
        shutil.copy(kept, kept.with_name(f"{2 * index + 1:020}.push"))
        kept.with_name(f"{2 * index + 2:020}.push").write_text("no")
    server.obstacle = lambda request: b"service-0" not in request.body and (200, "", {})
    started = time.monotonic()
    with agent(*start_services(cgroup, 1), "--push", server.url, "--interval", "8s") as running:
        running.wait_for("samples_written_total", 1)
        running.process.send_signal(signal.SIGUSR2)
        wait_until(lambda: server.profiles)
        backlog = [request for request in server.requests if b"service-0" not in request.body]
        assert 0 < len(backlog) <= 1 + (time.monotonic() - started) and kept.exists()


@pytest.mark.sanitized
@pytest.mark.parametrize("has_push_api", [True, False])
def test_a_folder_of_the_first_release_is_read_and_its_spool_is_sent(cgroup, server, has_push_api):
    copy_folder("agent-1")
    assert any("burn" in stack for stack in mixprof_stacks("out"))
    kept, = spooled()
    query, _, body = kept.read_bytes().partition(b"\n")
    for index in range(1, 50):
        kept.with_name(f"{int(kept.stem) + index:020}.push").write_bytes(
            query.replace(b"sampled%7B", b"shop%%2Fweb-%d%%7Bzone%%3D%%C3%%BC%%20%%3D1%%2C" % index)
            + b"\n" + body)
    for index, damaged in enumerate([query, query + b"\n" + body[:-9], b"", b"name=%zz\n" + body]):
        kept.with_name(f"{index:020}.push").write_bytes(damaged)
    Path("out/spool/notes.txt").write_text("mine")
    server.has_push_api, server.max_age = has_push_api, float("inf")
    with agent("-G", cgroup.name, "--push", server.url) as running:
        wait_until(lambda: not spooled())
        assert (running.metrics()[ACCEPTED], running.metrics()[DROPPED]) == (50, 4)
        running.stop()
    assert [profile.labels for profile in server.profiles] == [
        dict(service_name="sampled", host="vm"),
        *(dict(service_name=f"shop/web-{i}", host="vm", zone="ü =1") for i in range(1, 50))]
    if has_push_api:
        assert [request.body.count(body) for request in server.requests] == [50]
    else:
        assert server.requests[1][1:3] == (f"/ingest?{query.decode()}", body)
    assert b"burn" in gzip.decompress(body) and running.log().count("damaged") == 4
    assert os.listdir("out/spool") == ["notes.txt"]


@pytest.mark.sanitized
def test_a_spool_of_version_2_gives_each_format_its_own(cgroup, server):
    copy_folder("agent-2")
    for_pyroscope, for_collector = spooled()
    whole = for_pyroscope.read_bytes()
    for index, damaged in enumerate([whole[:-1], whole[:-9] + bytes(9), b"mixprof spool 3 \n"]):
        for_pyroscope.with_name(f"{index:020}.push").write_bytes(damaged)
    server.max_age = float("inf")
    with agent("-G", cgroup.name, "--push", server.url) as running:
        wait_until(lambda: spooled() == [for_collector])
        assert running.log().count("damaged") == 3 and "another --push-format" in running.log()
    assert any("burn" in stack for profile in server.profiles for stack, _, _ in profile.stacks)
    with otlp.Collector().serving() as collector:
        with agent("-G", cgroup.name, "--push", collector.url, "--push-format", "otlp"):
            wait_until(lambda: not spooled())
    assert any("burn" in stack for stack in otlp.stacks(collector.samples()))


def capped(running, cap):
    return running.metrics()[f'push_capped_samples_total{{cap="{cap}"}}']


@pytest.mark.sanitized
@pytest.mark.parametrize("has_push_api", [True, False])
def test_hostile_labels_stay_text_and_many_values_make_few_series(cgroup, server, has_push_api):
    count = 100000 if THOROUGH else 1000
    server.has_push_api = has_push_api
    with agent("-G", cgroup.name, *EACH_FAULT, "--push", server.url, "--interval", "2s") as running:
        serve_tagged_requests(cgroup, count, HOSTILE, OTEL_SERVICE_NAME=HOSTILE + "x" * 10000,
                              OTEL_RESOURCE_ATTRIBUTES='service.version=%0A"%2C{%FF')
        wait_until(lambda: capped(running, "values") > count / 2)
        running.stop()
    assert server.samples() == summary("out")["samples"]
    service, version = (HOSTILE, '\n",{\ufffd') if has_push_api else (
        "_/script___a_b_____2J_______", '_"__\ufffd')
    profiles = [profile for profile in server.profiles if any(profile.tags)]
    assert {(p.labels["service_name"].rstrip("x"), p.labels["version"]) for p in profiles} == {
        (service, version)}
    tags = [tag for profile in profiles for tag in profile.tags if "note" in tag]
    assert len({tag["request"] for tag in tags}) == 51 and tags[-1]["request"] == "[other]"
    spans = {tag["span_id"] for tag in tags}
    assert spans == {row["labels"]["span_id"] for row in summary("out")["label_sets"]
                     if "note" in row["labels"]}
    print(f"{len(spans)} of {count} spans")
    text = HOSTILE.replace("\x1b", "\\x1b").replace("\n", "\\x0a")
    assert tags[-1].items() >= {"note": text, "exported_service_name": text,
                                "exported_1__odd_": text}.items()
    assert {tag.get("http_route") for tag in tags} >= {"odd", "even"}
    assert running.log().count("past 50 values of a label") == 1


def test_labels_past_the_servers_limit_are_cut_and_counted(cgroup, server):
    given = [f"--label=key{number}=a" for number in range(20)]
    with agent("-G", cgroup.name, *EACH_FAULT, "--push", server.url, *given) as running:
        serve_tagged_requests(cgroup, 10, "a")
        wait_until(lambda: capped(running, "size"))
        running.stop()
    assert server.samples() == summary("out")["samples"] and "too many" in running.log()


def test_past_2000_series_in_a_window_the_rest_share_one(cgroup, server):
    rename = ("import mmap\n"
              "for number in range(2100):\n"
              "    with open('/proc/self/comm', 'w') as name: name.write(f'name-{number}')\n"
              "    mmap.mmap(-1, 1)[0] = 1\n")
    with agent("-G", cgroup.name, *EACH_FAULT, "-m", "8M", "--unwind", "fp", "--push", server.url,
               "--interval", "15s") as running:
        cgroup.start("/usr/bin/python3", "-Sc", rename).wait()
        running.stop()
    pushed = pushed_by_service(server)
    assert len(pushed) == 2001 and pushed["other"] >= 100
    assert server.samples() == summary("out")["samples"] and "past 2000 series" in running.log()
