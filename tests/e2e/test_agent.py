"""The agent's folder, metrics and caps, and what a kill or a full disk leaves."""

import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import time
import urllib.error
import urllib.parse
from pathlib import Path

import pytest

import installed
from agents import DIRECT, agent, fill, recordings, small_disk
from conditions import THOROUGH
from harness import (MIXPROF, assert_share, background, build_mono, build_native, mixprof,
                     mixprof_stacks, perf_samples, run, summary, wait_until)
from known_stacks import in_program

LOST_TO_DISK = 'samples_lost_total{cause="disk"}'


@pytest.fixture
def busy(cgroup):
    """The flags that select one busy process."""
    cgroup.start(build_native("sampled.c"), "burn", 600)
    return "-G", cgroup.name


def sample_count(path, *flags):
    return sum(event["samples"] for event in summary(path, *flags)["events"])


def sample_times(path, pid=None):
    rows = run("perf", "script", "-i", path, "--ns", "-F", "pid,time", "-G").stdout.splitlines()
    return [float(stamp.rstrip(":")) for owner, stamp in map(str.split, rows)
            if pid in (None, int(owner))]


@pytest.mark.sanitized
@pytest.mark.threads
def test_every_sample_is_in_exactly_one_file_and_each_file_stands_alone(cgroup):
    program = shutil.copy(build_mono("KnownStacks.cs"), ".")
    cgroup.start("mono", program, 600, is_announced=True)
    with agent("-G", cgroup.name, "--attach", "-F", 499) as running:
        running.wait_for("samples_written_total", 300)
        running.wait_for("recordings_started_total", 3)
        written, lost = running.stop()
    assert written + lost == summary("out")["selected"]
    assert written == sample_count("out")
    times = [stamp for path in recordings() for stamp in sample_times(path)]
    assert len(times) == len(set(times)) == written and times == sorted(times)
    os.remove(program)
    for path in recordings()[1:-1]:
        stacks = mixprof_stacks(shutil.copy(path, "alone.data"))
        assert_share(stacks, in_program, 0.8, minimum=1)
        assert all(sample.comm[0] != ":" for sample in perf_samples(path))
        assert path.stat().st_mode & 0o777 == 0o600
    assert not Path(".debug").exists()


def test_report_and_diff_choose_windows(cgroup):
    program = build_native("two_phases.c")
    with agent("-G", cgroup.name, "-F", 499) as running:
        cgroup.start(program, 400, "first").wait()
        middle = f"@{time.time():.6f}"
        cgroup.start(program, 400, "second").wait()
        written, _ = running.stop()

    def leaves(*flags):
        return {stack[-1].removesuffix("_leaf") for stack in mixprof_stacks("out", *flags)
                if stack[-1].endswith("_leaf")}

    assert leaves("--until", middle) == {"first"} and leaves("--since", middle) == {"second"}
    assert leaves("--since", "10m") == {"first", "second"}
    assert sum(sample_count("out", flag, middle) for flag in ("--until", "--since")) == written
    text = mixprof("diff", "out", "--baseline-until", middle, "--since", middle).stdout
    assert re.search(r"-\d\d.* first_leaf", text) and re.search(r"\+\d\d.* second_leaf", text)


@pytest.mark.sanitized
@pytest.mark.threads
def test_sigusr2_closes_the_file_and_a_second_agent_is_refused(busy):
    with agent(*busy, "--interval", "1h") as running:
        second = mixprof("agent", "--dir", "out", *busy, check=False)
        assert second.returncode == 1 and "another agent is using out" in second.stderr
        running.wait_for("samples_written_total", 1)
        running.process.send_signal(signal.SIGUSR2)
        wait_until(lambda: len(recordings()) == 2)
        closed = recordings()[0].read_bytes()
        running.wait_for("samples_written_total", 1)
        running.stop()
    assert len(recordings()) == 2 and recordings()[0].read_bytes() == closed


def test_retention_deletes_only_the_agents_own_files(busy):
    Path("out").mkdir()
    ours = Path("out/mixprof-20200101T000000.000Z.data")
    others = [Path("out") / name for name in (
        "perf.data", "mixprof-keep.data", ours.name + ".keep", "mixprof-20200101T000001.000Z.data")]
    for path in [ours, *others]:
        path.write_bytes(b"old")
        os.utime(path, (1, 1))
    os.chown(others[-1], 1, 1)
    others.append(Path("out/mixprof-20200101T000002.000Z.data"))
    others[-1].symlink_to("perf.data")
    # At this rate each file is well under the cap, so that some survive.
    with agent(*busy, "-F", 499, "-z", 0, "--interval", "1h", "--max-size", "128K") as running:
        assert not ours.exists()
        running.wait_for("recordings_deleted_total", 1)
        running.stop()
    sizes = [path.stat().st_size for path in recordings() if path not in others]
    assert len(sizes) > 1 and sum(sizes[:-1]) <= 128 << 10
    assert all(path.read_bytes() == b"old" for path in others)


def test_a_folder_of_a_newer_version_is_left_alone(busy):
    Path("out").mkdir()
    Path("out/layout").write_text("mixprof agent 2\n")
    result = mixprof("agent", "--dir", "out", *busy, check=False)
    assert result.returncode == 1 and "newer mixprof" in result.stderr
    assert os.listdir("out") == ["layout"]


def test_missing_parents_of_the_folder_are_made():
    mixprof("agent", "--dir", "profiles/shop/", "--", "true")
    assert recordings("profiles/shop") and Path("profiles/shop").stat().st_mode & 0o777 == 0o700


def test_it_stops_if_its_folder_is_deleted(busy):
    with agent(*busy, "--interval", "1h") as running:
        shutil.rmtree("out")
        running.process.send_signal(signal.SIGUSR2)
        assert running.process.wait(60) == 1 and "out has been deleted" in running.log()


def test_a_full_disk_loses_only_counted_samples(busy):
    with small_disk("1m") as disk:
        with agent(*busy, "-F", 999, "-z", 0, folder=disk / "out") as running:
            running.wait_for("recordings_started_total", 2)
            earlier = {path: path.read_bytes() for path in recordings(disk / "out")[:-1]}
            fill(disk / "filler")
            running.wait_for(LOST_TO_DISK, 100)
            os.remove(disk / "filler")
            running.wait_for("samples_written_total", 100)
            written, lost = running.stop()
        # Removing a file that got no samples makes room, so the disk may fill up twice.
        log = running.log()
        assert 1 <= log.count("No space left on device") == log.count("writing again") <= 2
        assert all(path.read_bytes() == contents for path, contents in earlier.items())
        assert sum(len(perf_samples(path)) for path in recordings(disk / "out")) == written
        assert summary(disk / "out")["lost"] == lost >= 100
        assert "could not write them" in mixprof("report", "-i", disk / "out").stderr

        fill(disk / "filler")
        result = mixprof("agent", "--dir", disk / "new", *busy, check=False)
        assert result.returncode == 1 and "No space left on device" in result.stderr


def bpf_objects(pid):
    text = run("sh", "-c", f"cat /proc/{pid}/fdinfo/*", check=False).stdout
    return set(re.findall(r"^(map|prog|link)_id:\s+(\d+)", text, re.M))


def bpf_object_exists(kind, number):
    return run(shutil.which("bpftool") or "/usr/sbin/bpftool", kind, "show", "id", number,
               check=False).returncode == 0


@pytest.mark.parametrize("command", ["agent", "record"])
def test_a_kill_leaves_readable_files_and_nothing_else(cgroup, command):
    hook = mixprof("env", "mono").stdout.splitlines()
    targets = [
        cgroup.start("env", *hook, "mono", build_mono("KnownStacks.cs"), 3600, is_announced=True),
        cgroup.start(*installed.build_dotnet("KnownStacks.cs", 10), 3600, is_announced=True),
    ]
    moments = random.Random(command)
    lags = []
    for turn in range(25 if THOROUGH else 2):
        folder = Path(f"out{turn}")
        folder.mkdir()
        flags = (["--dir", folder, "--interval", "700ms", "--max-cpu", 100] if command == "agent"
                 else ["-o", folder / "perf.data"])
        with background(MIXPROF, command, "-G", cgroup.name, "--attach", "-F", 199, *flags) as tool:
            # Every other kill comes while .NET lists its methods, and samples are held back.
            is_settled = turn % 2
            wait_until(lambda: any(path.stat().st_size > 4096 * is_settled
                                   for path in folder.glob("*.data")))
            objects = bpf_objects(tool.pid)
            time.sleep(moments.uniform(2, 3) if is_settled else moments.uniform(0, 1))
            kill_time = time.monotonic()
        times = [stamp for path in folder.glob("*.data") for stamp in sample_times(path)]
        assert sum(sample_count(path) for path in folder.glob("*.data")) == len(times)
        assert objects
        wait_until(lambda: not any(bpf_object_exists(*each) for each in objects))
        assert all(target.poll() is None for target in targets)
        if is_settled:
            lags.append(kill_time - max(times))
            for target in targets:
                assert_share(mixprof_stacks(folder, "--tid", target.pid), in_program, 0.8,
                             minimum=1)
    print(f"at most {max(lags):.2f} s missing")
    assert max(lags) <= 2


def test_over_its_cpu_cap_it_samples_less_and_weighs_each_sample_more(cgroup):
    def cpu_time():
        return int((cgroup.path / "cpu.stat").read_text().split()[1]) / 1e6

    program = build_native("sampled.c")
    with agent("-G", cgroup.name, "--interval", "250ms", "--max-cpu", "0.001", "-e", "cpu-clock",
               "-F", 1999) as running:
        # At the lowest rates there are few samples, which add up only if the target keeps its CPU.
        cgroup.start("nice", "-n", -20, program, "burn", 600)
        wait_until(lambda: "1/4 of the rate to stay within --max-cpu" in running.log())
        enough = 2 * cpu_time() + 1
        wait_until(lambda: cpu_time() > enough)
        cgroup.stack.close()
        running.stop()
    event, = summary("out")["events"]
    assert event["period"] / 1e9 == pytest.approx(cpu_time(), rel=0.1)
    assert event["samples"] < 0.7 * 1999 * cpu_time()
    assert "of the rate" in mixprof("report", "-i", recordings()[-1]).stderr


def test_after_losing_samples_it_slows_down_and_then_recovers(cgroup):
    with agent("-G", cgroup.name, "-F", 999, "-m", 1, "--interval", "250ms") as running:
        running.process.send_signal(signal.SIGSTOP)
        cgroup.start(build_native("sampled.c"), "burn", 0.2).wait()
        running.process.send_signal(signal.SIGCONT)
        wait_until(lambda: "at the full rate again" in running.log())
        written, lost = running.stop()
    assert "1/2 of the rate to stop losing samples" in running.log()
    assert lost and written + lost == summary("out")["selected"]


def test_near_its_memory_cap_it_forgets_unsampled_methods_and_says_so(cgroup):
    target = cgroup.start(build_native("two_phases.c"), 600000, "jit")
    path = Path(f"/tmp/perf-{target.pid}.map")
    cgroup.stack.callback(path.unlink)
    # Random names, since those that have not been sampled are kept compressed.
    path.write_text("".join(f"{0x1000_0000 + 16 * i:x} 10 method_{os.urandom(250).hex()}\n"
                            for i in range(100000)))
    with agent("-G", cgroup.name, "--max-memory", "32M") as running:
        wait_until(lambda: f"methods of pid {target.pid} that had not" in running.log())
        running.wait_for("samples_written_total", 10)
        assert running.stop()[1] == 0
    assert "raise --max-memory" in mixprof("report", "-i", "out").stderr


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]


def query(port, expression):
    try:
        with DIRECT.open(f"http://127.0.0.1:{port}/api/v1/query?query={expression}") as answer:
            return [float(row["value"][1]) for row in json.load(answer)["data"]["result"]]
    except OSError:
        return []


def test_prometheus_scrapes_the_metrics(busy):
    port = free_port()
    with agent(*busy) as running:
        Path("prometheus.yml").write_text(json.dumps({"scrape_configs": [{
            "job_name": "mixprof", "scrape_interval": "200ms",
            "static_configs": [{"targets": [urllib.parse.urlsplit(running.url()).netloc]}]}]}))
        with background(installed.prometheus(), "--config.file=prometheus.yml",
                        "--storage.tsdb.path=store",
                        f"--web.listen-address=127.0.0.1:{port}", "--log.level=error",
                        "--scrape.discovery-reload-interval=100ms"):
            wait_until(lambda: query(port, "mixprof_rule_cache_hits_total") > [0])
            wait_until(lambda: query(port, "mixprof_samples_written_total") > [0])
            assert query(port, "mixprof_samples_lost_total") == [0, 0, 0]
            for name in ("process_cpu_seconds_total", "process_resident_memory_bytes",
                         "mixprof_bpf_maps_bytes", "mixprof_samples_taken_total"):
                assert query(port, name) > [0]
        run(installed.prometheus("promtool"), "check", "metrics",
            input=DIRECT.open(running.url()).read().decode())


@pytest.mark.sanitized
@pytest.mark.threads
def test_bad_clients_do_not_hold_up_the_metrics(busy):
    with agent(*busy) as running:
        url = urllib.parse.urlsplit(running.url())
        clients = [socket.create_connection((url.hostname, url.port)) for _ in range(40)]
        clients[-1].sendall(b"\0\xff" * 100)
        clients[-2].sendall(b"GET /" + b"a" * 20000)
        assert running.metrics()["rate_divisor"] == 1
        with pytest.raises(urllib.error.HTTPError, match="404"):
            DIRECT.open(running.url() + "x")
        result = mixprof("agent", "--dir", "other", *busy, "--listen", url.netloc, check=False)
        assert result.returncode == 1 and "Address already in use" in result.stderr
        for client in clients:
            client.close()


def test_nothing_listens_and_libcurl_stays_unloaded_by_default(busy):
    with background(MIXPROF, "agent", "--dir", "out", *busy, stderr=subprocess.DEVNULL) as process:
        wait_until(recordings)
        assert "socket:" not in run("ls", "-l", f"/proc/{process.pid}/fd", check=False).stdout
        assert "libcurl" not in Path(f"/proc/{process.pid}/maps").read_text()


@pytest.mark.parametrize("flags, message", [
    (["--interval", "1ms"], "at least 250ms"),
    (["--max-memory", "1M"], "at least 16M"),
    (["--max-cpu", "lots"], "percentage of one CPU"),
    (["--listen", "localhost"], "HOST:PORT"),
    (["--listen", "127.0.0.1:65536"], "HOST:PORT"),
    (["--attach-only", "dotnet"], "comm=NAME"),
    (["--tenant", "shop"], "--tenant needs --push"),
    (["--push-format", "pyroscope"], "--push-format needs --push"),
    (["--push-format", "zipkin"], "pyroscope or otlp"),
    (["--push", "127.0.0.1:1"], "starts with http://"),
    (["--push", "http://user:hunter2@127.0.0.1:1"], "--basic-auth-file"),
    (["--push", "http://127.0.0.1:1", "--tenant", "a\r\nb: c"], "--tenant takes"),
    (["--label", "a=b,c"], "no comma"),
    (["--label", "1a=b"], "KEY=VALUE"),
    (["--service", "a{b}"], "--service takes"),
    ([f"--label=key{number}=a" for number in range(21)], "at most 20"),
])
def test_bad_flags_are_usage_errors(flags, message):
    result = mixprof("agent", "--dir", "out", *flags, check=False)
    assert result.returncode == 2 and message in result.stderr and "hunter2" not in result.stderr
    assert not Path("out").exists()
