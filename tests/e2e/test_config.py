"""The agent's configuration file, and what reading it again keeps."""

import signal
import time
from pathlib import Path

import pytest

from agents import agent, recordings
from harness import build_native, mixprof, summary, wait_until

ACCEPTED, REFUSED = 'reloads_total{result="accepted"}', 'reloads_total{result="refused"}'
CONFIG = "--config", "agent.conf"


def configure(text):
    Path("agent.conf").write_bytes(text.encode() if isinstance(text, str) else text)


def reload(running, text, result=ACCEPTED):
    """Returns the moments before and after it."""
    before, goal = time.time(), running.metrics()[result] + 1
    configure(text)
    running.process.send_signal(signal.SIGHUP)
    wait_until(lambda: running.metrics()[result] == goal)
    return f"@{before:.6f}", f"@{time.time():.6f}"


def start(cgroup, service):
    return cgroup.start(build_native("sampled.c"), "burn", 600, OTEL_SERVICE_NAME=service)


def stop(process):
    """Returns its CPU time."""
    process.send_signal(signal.SIGSTOP)
    wait_until(lambda: ") T " in Path(f"/proc/{process.pid}/stat").read_text())
    return int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[0])


def totals(service, *flags):
    """Its samples and their weight, for each event that has any."""
    return {event["name"]: (event["samples"], event["period"])
            for event in summary("out", "--service", service, *flags)["events"] if event["samples"]}


def rate(service, *flags):
    samples, period = totals(service, *flags)["cpu-clock"]
    return round(samples / period * 1e9)


def unexplained(path):
    """Samples that the kernel took, and that are neither stored nor said to be left out."""
    report = summary(path)
    return report["selected"] - report["samples"] - report["left_out"]


@pytest.mark.sanitized
def test_services_are_left_out_and_weigh_the_same_at_any_rate(cgroup):
    configure("include = shop*, cron\nexclude = shop-debug\nrate = 1000\n"
              "[service shop-slow]\nrate = 300\n[service shop-s*]\nrate = 7\n")
    with agent("-G", cgroup.name, *CONFIG) as running:
        processes = {name: start(cgroup, name) for name in ("shop", "shop-slow")}
        others = [start(cgroup, name) for name in ("shop-debug", "other")]
        running.wait_for("samples_written_total", 500)
        first = reload(running, "exclude = shop-debug\n[service shop-slow]\nrate = 2000\n"
                                "[service shop]\nrate = 250\n[service other]\nrate = 1000")
        running.wait_for("samples_left_out_total", 600)
        wait_until(lambda: totals("other"))
        times = {name: stop(process) for name, process in processes.items()}
        for process in others:
            process.kill()
        assert running.stop() == (summary("out")["samples"], 0)
    assert unexplained("out") == 0
    for name, cpu_time in times.items():
        assert totals(name)["cpu-clock"][1] == pytest.approx(cpu_time, rel=0.05)
    assert [rate(name, "--until", first[0]) for name in processes] == [1000, 300]
    assert [rate(name, "--since", first[1]) for name in processes] == [250, 2000]
    assert not totals("shop-debug") and not totals("other", "--until", first[0])


def test_a_service_that_is_left_out_is_skipped_in_the_kernel_until_it_execs(cgroup):
    configure("exclude = noisy\nrate = 2000\n")
    with agent("-G", cgroup.name, *CONFIG) as running:
        process = cgroup.start(
            "sh", "-c", 'trap "OTEL_SERVICE_NAME=shop exec $0 burn 0.3" USR1; while :; do :; done',
            build_native("sampled.c"), OTEL_SERVICE_NAME="noisy")
        running.wait_for("samples_left_out_total", 1)
        running.wait_for("recordings_started_total", 2)
        before = running.metrics()["samples_left_out_total"]
        running.wait_for("recordings_started_total", 1)
        assert running.metrics()["samples_left_out_total"] == before
        process.send_signal(signal.SIGUSR1)
        process.wait()
        running.stop()
    assert totals("shop")["cpu-clock"][1] == pytest.approx(0.3e9, rel=0.1)


@pytest.mark.sanitized
@pytest.mark.threads
def test_events_change_with_no_sample_lost_or_counted_twice(cgroup):
    configure("rate = 1000\n")
    with agent("-G", cgroup.name, *CONFIG, "--interval", "1h") as running:
        shop = start(cgroup, "shop")
        cgroup.start("sh", "-c", "while sleep 0.02; do :; done", OTEL_SERVICE_NAME="idle")
        running.wait_for("samples_written_total", 100)
        added = reload(running, "rate = 1000\n[service idle]\n"
                                "events = page-faults/period=1,name=faults/, off-cpu\n")
        wait_until(lambda: len(totals("idle", "--since", added[1])) == 2)
        removed = reload(running, "rate = 1000\n")
        running.wait_for("samples_written_total", 100)
        cpu_time = stop(shop)
        assert running.stop() == (summary("out")["samples"], 0)
        (cgroup.path / "cgroup.kill").write_text("1")
        wait_until(lambda: "populated 0" in (cgroup.path / "cgroup.events").read_text())
    assert totals("shop").keys() == {"cpu-clock"}
    assert totals("shop")["cpu-clock"][1] == pytest.approx(cpu_time, rel=0.05)
    assert totals("idle", "--since", added[1], "--until", removed[0]).keys() == {
        "faults", "offcpu-time"}
    first, _, last = recordings()
    assert unexplained(first) == unexplained(last) == 0
    assert [event["name"] for event in summary(last)["events"]] == ["cpu-clock"]
    # Where two sessions sampled at once, a thread would have two samples within one period.
    times = [float(line.split()[0].rstrip(":")) for line in mixprof(
        "script", "-i", "out", "--pid", shop.pid, "-F", "time", "-G", "--ns").stdout.splitlines()]
    assert times == sorted(times)
    repeats = sum(after - before < 0.0005 for before, after in zip(times, times[1:]))
    assert repeats < 0.02 * len(times)


def test_a_bad_file_leaves_the_old_settings():
    configure("rate = 500\n")
    with agent(*CONFIG, "--", build_native("sampled.c"), "burn", 600) as running:
        reload(running, "rate = 100\n\nrate = 200\n", REFUSED)
        reload(running, "rate = 100\nevents = page-faults\n", REFUSED)
        Path("agent.conf").rename("gone")
        running.process.send_signal(signal.SIGHUP)
        wait_until(lambda: running.metrics()[REFUSED] == 3)
        running.wait_for("samples_written_total", 10)
        log = running.log()
        running.process.terminate()
        running.process.wait(60)
    assert "agent.conf:3: line 1 has set this rate already; the old settings stay" in log
    assert "agent.conf:2: with a command, -p or -t, adding the event page-faults" in log
    event, = summary("out")["events"]
    assert event["period"] == event["samples"] * 2_000_000


def test_without_a_file_sighup_ends_the_agent(cgroup):
    with agent("-G", cgroup.name) as running:
        running.process.send_signal(signal.SIGHUP)
        assert running.process.wait(60) == 0


@pytest.mark.sanitized
@pytest.mark.parametrize("text, message", [
    ("# a\n\nspeed = 1", "3: there is no setting 'speed'"),
    ("rate 5", "1: a setting is NAME = VALUE"),
    ("\ufeff; a\r\n  rate = 5 # b\r\nrate = 0\r\n", "3: line 2 has set"),
    ("rate = -1", "1: rate takes"), ("rate = 1e3", "1: rate takes"), ("rate =", "1: rate takes"),
    ("[shop]", "1: a section starts with"), ("[service a", "1: a section starts with"),
    ("[service ]", "1: name at least one"), ("exclude =", "1: name at least one"),
    ("exclude = a b", "1: names have commas"), ('exclude = "a"', "1: names have commas"),
    ("[service a]\nexclude = b", "2: exclude must come before"),
    ("[service a]\nevents = {cpu-clock,page-faults}\nevents = cpu-clok, cs", "3: "),
    ("events = cpu-clock,", "1: "), ("\nevents = software/config=999/", "2: "),
    ("include = " + "a," * 3000, "1: a line has at most 4096 bytes"),
    ("rate = 5".encode("utf-16"), "1: this is not text"),
], ids=lambda value: ascii(value)[:20])
def test_a_bad_file_is_refused_with_its_line(text, message):
    configure(text)
    result = mixprof("agent", "--dir", "out", *CONFIG, "--", "true", check=False)
    assert result.returncode == 1 and f"agent.conf:{message}" in result.stderr
    assert not Path("out").exists()
