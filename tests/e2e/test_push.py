"""Pushes to a stand-in for Pyroscope, through failures of the server, the disk and the agent."""

import base64
import collections
import os
import shutil
import signal
import socket
import threading
import time
from pathlib import Path

import pytest

import pyroscope
from agents import (ACCEPTED, DROPPED, REFUSED, agent, fill, mutual_tls, recordings,
                    small_disk, spooled, without_proxies)
from harness import TRUNCATED, build_native, mixprof, mixprof_stacks, run, summary, wait_until

CPU_TIME = "process_cpu:cpu:nanoseconds:cpu:nanoseconds"


@pytest.fixture
def busy(cgroup):
    cgroup.start(build_native("sampled.c"), "burn", 600)
    return "-G", cgroup.name, "--interval", "250ms"


@pytest.fixture
def server():
    with pyroscope.Server().serving() as serving:
        yield serving
    assert not serving.refusals


def push_command(server, *arguments):
    return mixprof("agent", "--dir", "out", "--push", server.url, "--max-cpu", 100, *arguments,
                   env=without_proxies())


def pushed_stacks(server):
    stacks = collections.Counter()
    for profile in server.profiles:
        for stack, _, period in profile.stacks:
            stacks[stack] += period
    return stacks


@pytest.mark.sanitized
@pytest.mark.parametrize("has_push_api", [True, False])
def test_the_server_gets_what_the_files_hold_labelled_by_origin(cgroup, server, has_push_api):
    server.has_push_api = has_push_api
    in_pod, in_docker = "a1" * 32, "b2" * 32
    Path("logs").mkdir()
    Path(f"logs/cart-7d9_shop_web-api-{in_pod}.log").symlink_to("elsewhere")
    program = shutil.copy(build_native("sampled.c"), "a {b,c=d}")
    with agent("-G", cgroup.name, "-F", 499, "--push", server.url + "/ingest/",
               "--container-logs", "logs", "--label", "zone=eu west/ü&1") as running:
        for path in (f"kubepods.slice/cri-containerd-{in_pod}.scope", f"docker/{in_docker}",
                     "system.slice/billing@2.service/worker", "plain"):
            target = cgroup.start(f"./{program}", "burn", 600, under=path)
            running.wait_for("samples_written_total", 30)
            target.kill()
        # Each recording has its own writer, which may end as it is listed.
        threads = run("ps", "-To", "comm=", running.process.pid).stdout.split()
        assert sorted(name for name in threads if name != "mixprof-write") == [
            "mixprof", "mixprof-drain", "mixprof-metrics", "mixprof-push"]
        running.stop()
    assert sum(pushed_stacks(server).values()) == summary("out")["events"][0]["period"]
    assert {profile.type for profile in server.profiles} == {CPU_TIME}
    shared = dict(host=socket.gethostname(), zone="eu west/ü&1")
    for labels in (
        dict(service_name="shop/web-api", namespace="shop", pod="cart-7d9", container="web-api"),
        dict(service_name="a__b_c_d_", container=in_docker[:12]),
        dict(service_name="billing"),
        dict(service_name="a__b_c_d_"),
    ):
        assert {**shared, **labels} in [profile.labels for profile in server.profiles]
    assert not spooled()
    paths = [request.path.partition("?")[0] for request in server.requests]
    assert paths[0] == pyroscope.PUSH_PATH
    assert set(paths[1:]) == {pyroscope.PUSH_PATH if has_push_api else "/ingest"}
    assert running.log().count("goes to /ingest") == (not has_push_api)


def test_each_event_is_a_type_of_its_own_and_flags_override_labels(server):
    push_command(server, "--service", "shop", "--label", "host=web1", "--off-cpu",
                 "-e", "cpu-clock,page-faults/period=1,name=page-faults/",
                 build_native("sampled.c"), "block")
    assert {profile.type for profile in server.profiles} >= {
        "process_cpu:off_cpu:nanoseconds:off_cpu:nanoseconds",
        "page_faults:page_faults:count:page_faults:count"}
    assert all(profile.labels == dict(service_name="shop", host="web1")
               for profile in server.profiles)


def test_a_profile_past_the_limits_is_split_and_deep_stacks_keep_their_leaves(server):
    # With no stack copies, all of the samples fit in the ring and the queue.
    push_command(server, "-e", "page-faults", "-c", 1, "-m", "8M", "--unwind", "fp",
                 "--max-stack", 2000,
                 build_native("distinct_stacks.c", "-fno-omit-frame-pointer"), 14, 1500)
    stacks = pushed_stacks(server)
    assert sum(stacks.values()) == summary("out")["events"][0]["period"]
    assert len(stacks) > pyroscope.MAX_STACKS
    deep, = (stack for stack in stacks if stack.count("descend") > 900 and stack[-1] == "touch")
    assert deep[0] == TRUNCATED and len(deep) == pyroscope.MAX_DEPTH


def test_max_push_bounds_each_profile(server):
    push_command(server, "-e", "page-faults", "-c", 1, "--max-push", "4K",
                 build_native("distinct_stacks.c"), 9, 0)
    assert pushed_stacks(server) == mixprof_stacks("out", weight="period")
    assert max(profile.size for profile in server.profiles) <= 4096 and len(server.profiles) > 3


def test_a_profile_that_is_too_large_is_dropped_and_later_ones_are_smaller(server, cgroup):
    sizes = []

    def refuse_the_first(profile):
        sizes.append(profile.size)
        pyroscope.require(len(sizes) > 1, "the profile exceeds the size limit")

    server.check = refuse_the_first
    program = build_native("distinct_stacks.c")
    with agent("-G", cgroup.name, "-e", "page-faults", "-c", 1, "--push", server.url,
               "--service", "shop", "--interval", "15s") as running:
        for result in REFUSED, ACCEPTED:
            cgroup.start(program, 9, 0).wait()
            running.process.send_signal(signal.SIGUSR2)
            wait_until(lambda: running.metrics()[result])
        assert running.metrics()[REFUSED] == 1 and "exceeds the size limit" in running.log()
        running.stop()
    assert len(sizes) > 2 and max(sizes[1:]) <= sizes[0] / 2 + 100 and not spooled()


def test_a_server_that_finds_everything_too_large_gets_each_profile_once(server):
    server.obstacle = lambda request: (413, "too large", {})
    result = push_command(server, "-e", "page-faults", "-c", 1, "--service", "shop",
                          build_native("distinct_stacks.c"), 9, 0)
    assert len(server.requests) == 1 and not spooled() and "status 413" in result.stderr


@pytest.mark.sanitized
@pytest.mark.threads
def test_pushes_catch_up_after_an_outage_and_a_restart(busy):
    server = pyroscope.Server()
    with agent(*busy, "--push", server.url) as first:
        first.wait_for("spool_profiles", 2)
        written, _ = first.stop()
    assert first.log().count("cannot push") == 1 and spooled()
    with agent(*busy, "--push", server.url) as second:
        second.wait_for("push_retries_total", 1)
        with server.serving():
            wait_until(lambda: "answers again" in second.log())
            written += second.stop()[0]
    assert server.samples() == written and not spooled()


def test_a_slow_or_failing_server_is_retried_with_pauses(busy, server):
    released = threading.Event()
    answers = [lambda: (429, "slow down", {"Retry-After": 1}), lambda: (500, "oops", {}),
               lambda: None, lambda: released.wait(60) and (503, "", {})]
    server.obstacle = lambda request: answers.pop(0)() if answers else None
    with agent(*busy, "--push", server.url, "--push-timeout", 1) as running:
        wait_until(lambda: running.log().count("answers again") >= 2)
        released.set()
        wait_until(lambda: running.metrics()["spool_profiles"] == 0)
        written, lost = running.stop()
    assert server.samples() == written and lost == 0
    assert server.requests[1].time - server.requests[0].time >= 1
    assert "status 429, slow down" in running.log() and "timed out" in running.log()


def test_a_series_limit_that_asks_for_a_pause_gets_it(busy, server):
    answers = [(429, "Maximum active series limit exceeded", {"Retry-After": 2})]
    server.obstacle = lambda request: answers.pop() if answers else None
    with agent(*busy, "--push", server.url) as running:
        wait_until(lambda: len(server.requests) > 1 and not running.metrics()["spool_profiles"])
        written, _ = running.stop()
    assert server.samples() == written
    assert server.requests[1].time - server.requests[0].time >= 2


def test_a_silent_server_does_not_hold_up_sampling_or_the_exit(busy, server):
    released = threading.Event()
    server.obstacle = lambda request: released.wait(120) and (503, "", {})
    with agent(*busy, "--push", server.url, "--push-timeout", "1h",
               "--max-spool", "16K") as running:
        running.wait_for(DROPPED, 1)
        assert running.stop()[1] == 0
    released.set()
    assert len(spooled()) == 4 and running.log().count("the spool is full") == 1


def test_a_permanent_refusal_is_never_retried(busy, server):
    # After some of these, /ingest is tried too.
    statuses = [400, 401, 401, 403, 403, 404, 404, 410, 505, 302, 302]
    server.obstacle = lambda request: statuses and (statuses.pop(0), "no", {"Location": "/moved"})
    with agent(*busy, "--push", server.url, "--service", "shop") as running:
        running.wait_for(ACCEPTED, 1)
        assert running.metrics()[REFUSED] == 7 and running.metrics()["push_retries_total"] == 0
        running.stop()
    assert len({request.body for request in server.requests}) == len(server.requests)
    assert "status 400, no" in running.log()


def test_pushes_go_on_while_the_disk_is_full(busy, server):
    with small_disk("1m") as disk:
        with agent(*busy, "--push", server.url, folder=disk / "out") as running:
            running.wait_for(ACCEPTED, 1)
            while not running.metrics()["write_failures_total"]:
                fill(disk / f"filler{time.monotonic()}")
            running.wait_for(ACCEPTED, 3)
            written, lost = running.stop()
    assert lost and server.samples() == written + lost


def test_tls_is_verified_both_ways_and_a_token_can_be_renewed(busy):
    context = mutual_tls()
    Path("token").write_text("first-secret\n")
    Path("renewed").write_text("second-secret")
    with pyroscope.Server(context).serving() as server:
        flags = (*busy, "--push", server.url, "--token-file", "token", "--tenant", "shop",
                 "--cert-file", "client.pem", "--key-file", "client.key")
        with agent(*flags) as distrustful:
            wait_until(lambda: "certificate" in distrustful.log())
            written, _ = distrustful.stop()
        assert not server.requests
        with agent(*flags, "--ca-file", "server.pem") as running:
            wait_until(lambda: server.profiles)
            os.rename("renewed", "token")
            running.wait_for(ACCEPTED, 2)
            written += running.stop()[0]
    assert server.samples() == written
    first, last = server.profiles[0].headers, server.profiles[-1].headers
    assert (first["Authorization"], first["X-Scope-OrgID"]) == ("Bearer first-secret", "shop")
    assert last["Authorization"] == "Bearer second-secret"


@pytest.mark.parametrize("scheme", ["Basic", "bASIC"])
def test_a_password_reaches_the_server_and_no_file_or_log(busy, server, scheme):
    Path("login").write_text("shop:hunter2\n")
    encoded = base64.b64encode(b"shop:hunter2")
    seen = []
    server.obstacle = lambda request: seen.append(request.headers["Authorization"]) or (
        502, f"bad gateway for {seen[-1]}".replace("Basic", scheme), {})
    with agent(*busy, "--push", server.url, "--basic-auth-file", "login", "-z", 0) as running:
        wait_until(lambda: "status 502" in running.log())
        running.stop()
    assert set(seen) == {f"Basic {encoded.decode()}"}
    for path in (running.log_path, *recordings(), *spooled()):
        assert b"hunter2" not in path.read_bytes() and encoded not in path.read_bytes()


@pytest.mark.parametrize("flag, contents, message", [
    ("--token-file", None, "cannot open secret"),
    ("--token-file", "a\nInjected: b\n", "a token on one line"),
    ("--basic-auth-file", "hunter2", "USER:PASSWORD"),
    ("--ca-file", None, "cannot read secret"),
])
def test_a_bad_credential_file_fails_at_the_start(cgroup, server, flag, contents, message):
    if contents:
        Path("secret").write_text(contents)
    result = mixprof("agent", "--dir", "out", "-G", cgroup.name, "--push", server.url,
                     flag, "secret", check=False)
    assert result.returncode == 1 and message in result.stderr and "hunter2" not in result.stderr
