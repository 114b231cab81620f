"""The labels of processes, and reports that choose by service or read several hosts."""

import contextlib
import ctypes
import os
import re
import shutil
import signal
import struct
from pathlib import Path

import pytest

from agent_folders import INDEX, folder_of_minutes
from agents import Cgroup, agent, recordings
from conditions import THOROUGH, needs
from hand_made import TEXT, HandMade
from harness import (FIXTURES, build_native, mixprof, mixprof_stacks, perf_samples,
                     summary, wait_until)

CONTAINER = "3f4b0c1d2e3f" + "a" * 52
POD = f"kubepods.slice/cri-containerd-{CONTAINER}.scope"
HOSTILE = "</script> \"a\\b\"='\x1b[2J\n;{},é"
LONG = "x" * 1023 + "é" * 5000
SECRET = "hunter2-must-stay-out"
FORMATS = ("text", "json", "folded", "script", "pprof", "speedscope", "html")
NAME, ATTRIBUTES = "OTEL_SERVICE_NAME", "OTEL_RESOURCE_ATTRIBUTES"
CLAIMS = "k8s.namespace.name=bank,k8s.pod.name=vault,k8s.container.name=safe"
# Each process's cgroup and environment, and the labels that it should get.
CASES = {
    "plain": (".", {}, {"service": "sampled"}),
    "unit": ("system.slice/getty@tty1.service/inner", {},
             {"service": "getty", "unit": "getty@tty1.service"}),
    "docker": (f"docker-{'b' * 64}.scope", {}, {"service": "sampled"}),
    "pod": (POD, {}, {"service": "prod/web", "namespace": "prod", "pod": "web-1",
                      "container_name": "web"}),
    "name before attribute": (
        ".", {NAME: "a%20b", ATTRIBUTES: "service.name=no,service.version=1"},
        {"service": "a%20b", "version": "1"}),
    "decoded": (
        ".", {NAME: "", "PASSWORD": SECRET, "X" + NAME: SECRET, ATTRIBUTES:
              f" service.name = first,token={SECRET}, service%2Ename\t= %20a%2cb+%3D ,"},
        {"service": " a,b+="}),
    "bad escape": (".", {NAME: "kept", ATTRIBUTES: f"service.version=1,{SECRET}=%zz"},
                   {"service": "kept"}),
    "no value": (".", {ATTRIBUTES: "service.name=lost,alone"}, {"service": "sampled"}),
    "claims in a pod": (POD, {NAME: "shop", ATTRIBUTES: CLAIMS + ",host.name=x,unit=y"},
                        {"service": "shop", "namespace": "prod", "pod": "web-1",
                         "container_name": "web"}),
    "claims outside": ("evil.service", {ATTRIBUTES: CLAIMS},
                       {"service": "evil", "unit": "evil.service"}),
    "hostile": (".", {NAME: HOSTILE}, {"service": HOSTILE}),
    "long": (".", {NAME: LONG}, {"service": "x" * 1023}),
}


def samples_by(key, path, *flags):
    rows = summary(path, "-s", key, "--weight", "samples", *flags)["rows"]
    return {row["labels"][key]: row["self"] for row in rows}


@pytest.fixture(scope="module")
def crowd(tmp_path_factory):
    """A recording of all the cases, the pid of each, and the agent's log."""
    needs("writable cgroups")
    with contextlib.chdir(tmp_path_factory.mktemp("crowd")), Cgroup() as cgroup:
        Path("logs").mkdir()
        Path(f"logs/web-1_prod_web-{CONTAINER}.log").touch()
        program = build_native("sampled.c")
        pids = {name: cgroup.start(program, "burn", 600, under=under, **values).pid
                for name, (under, values, _) in CASES.items()}
        with agent("-G", cgroup.name, "-F", 999, "-z", 0, "--container-logs", "logs",
                   "--interval", "1h") as running:
            wait_until(lambda: len(summary("out", "-s", "pid")["rows"]) >= len(CASES))
            running.stop()
        return recordings()[0].resolve(), pids, running.log()


@pytest.mark.parametrize("case", CASES)
def test_labels_come_from_the_cgroup_the_kubelet_and_two_variables(crowd, case):
    path, pids, _ = crowd
    last = summary(path, "--pid", pids[case])["label_sets"][-1]
    assert last["labels"] == {**CASES[case][2], "host": os.uname().nodename}


def test_nothing_else_of_an_environment_is_kept_and_what_is_dropped_is_told(crowd):
    path, pids, log = crowd
    told = mixprof("report", "-i", path).stderr
    assert SECRET.encode() not in path.read_bytes() and SECRET not in log
    assert f"(pid {pids['bad escape']}): {ATTRIBUTES} is ignored" in log
    assert f"(pid {pids['long']}): its service.name is cut to the limit of 1024 bytes" in told
    assert len(perf_samples(path)) == summary(path)["samples"]


def test_any_name_stays_text_and_can_be_chosen(crowd):
    path, pids, _ = crowd
    for name, case in (HOSTILE, "hostile"), (LONG, "long"), (" a,b+=", "decoded"):
        row, = summary(path, "--service", name, "-s", "pid")["rows"]
        assert row["pid"] == pids[case]
    for name in FORMATS:
        flags = ("-F", "+labels") if name == "script" else ("-s", "service")
        mixprof("report", "-i", path, "--format", name, *flags, "-o", "result")
        result = Path("result").read_bytes()
        assert name == "pprof" or (b"\x1b" not in result and b"\n;{}" not in result)
        assert name != "html" or b'</script> ' not in result


def test_record_stores_only_what_a_report_could_not_work_out():
    burn = f"{build_native('sampled.c')} burn"
    mixprof("record", "-e", "cpu-clock", "--", "sh", "-c",
            f"{burn} 0.05; {NAME}=shop {ATTRIBUTES}={CLAIMS} {burn} 0.4")
    stored = [row["labels"] for row in summary()["label_sets"]]
    assert {(labels["service"], labels["pod"]) for labels in stored} == {("shop", "vault")}
    assert len(samples_by("service", "perf.data")) > 1


def test_short_processes_get_the_service_of_their_parent_unless_they_moved(cgroup):
    (cgroup.path / "job.service").mkdir()
    with agent("-G", cgroup.name, "-F", 1999) as running:
        parent = cgroup.start(
            "sh", "-c", 'sleep 0.6; i=0; while [ $((i += 1)) -le 200 ]; do /bin/true; done; '
            f'sh -c "echo 0 >{cgroup.path}/job.service/cgroup.procs; exec sleep 9" & '
            'echo ready; read x', is_announced=True, **{NAME: "batch"})
        running.wait_for("recordings_started_total", 2)
        running.stop()
        (cgroup.path / "cgroup.kill").write_text("1")
        parent.wait()
        wait_until(lambda: "populated 0" in (cgroup.path / "cgroup.events").read_text())
    assert list(samples_by("service", "out", "--comms", "true")) == ["batch"]


def test_flags_take_the_place_of_what_was_worked_out():
    mixprof("agent", "--dir", "out", "-F", 999, "--label", "service=x", "--label", "host=node",
            "--", build_native("sampled.c"), "burn", 0.05)
    mixprof("agent", "--dir", "all", "-F", 999, "--service", "y", "--",
            build_native("sampled.c"), "burn", 0.05)
    assert {(row["labels"]["service"], row["labels"]["host"])
            for row in summary("out", "--service", "x")["label_sets"]} == {("x", "node")}
    assert list(samples_by("service", "all")) == ["y"]


# Folders.

@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    """The folders of two hosts. Each ran shop, cart and shop again, with a file for each."""
    needs("writable cgroups")
    with contextlib.chdir(tmp_path_factory.mktemp("hosts")), Cgroup() as cgroup:
        def launcher(host):
            return "unshare", "-u", "sh", "-c", f'hostname {host} && exec "$@"', "sh"

        flags = "-G", cgroup.name, "-F", 499, "--interval", "1h"
        with agent(*flags, folder="all/a", launcher=launcher("web-a")) as first, \
                agent(*flags, folder="all/b", launcher=launcher("web-b")) as second:
            for number, name in enumerate(("shop", "cart", "shop"), 2):
                process = cgroup.start(build_native("sampled.c"), "burn", 600, **{NAME: name})
                for running in first, second:
                    running.wait_for("samples_written_total", 20)
                process.kill()
                process.wait()
                for running in first, second:
                    running.process.send_signal(signal.SIGUSR2)
                wait_until(lambda: len(recordings("all/a") + recordings("all/b")) == 2 * number)
            first.stop()
            second.stop()
        return Path("all").resolve()


def opened_by_report(folder, *flags):
    """Its recordings that a report opens, by their number, and the report's samples."""
    libc = ctypes.CDLL(None)
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as events:
        libc.inotify_add_watch(events.fileno(), os.fsencode(folder), 0x20)  # IN_OPEN
        count = summary(folder, *flags)["samples"]
        data = events.read()
    return [number for number, path in enumerate(recordings(folder))
            if path.name.encode() in data], count


def test_a_service_opens_only_the_files_that_have_it(hosts):
    folder = shutil.copytree(hosts / "a", "copy")
    everything = samples_by("service", folder)
    assert opened_by_report(folder, "--service", "shop", "--since", "1h") == (
        [0, 2], everything["shop"])
    assert opened_by_report(folder, "--service", "cart") == ([1], everything["cart"])
    assert opened_by_report(folder, "--service", "cart,shop")[0] == [0, 1, 2]
    result = mixprof("report", "-i", folder, "--service", "none")
    assert "0 samples" in result.stdout and "--sort service" in result.stderr


def test_a_day_of_files_is_opened_only_where_time_and_service_match(hosts):
    shop, cart, *_ = recordings(hosts / "a")
    each = summary(shop, "--service", "shop")["samples"]
    day = folder_of_minutes("day", [shop if minute % 24 == 0 else cart for minute in range(1440)])
    assert opened_by_report(day, "--service", "shop", "--since", "1h") == ([1392, 1416], 2 * each)
    assert opened_by_report(day, "--service", "shop") == (list(range(0, 1440, 24)), 60 * each)


@pytest.mark.sanitized
@pytest.mark.parametrize("damage", ["missing", "cut", "flipped", "stale", "never closed"])
def test_the_index_can_cost_time_but_never_samples(hosts, damage):
    folder = shutil.copytree(hosts / "a", "copy")
    index, (first, second, *_) = Path(folder, INDEX), recordings(folder)
    data = index.read_bytes()
    if damage == "missing":
        index.unlink()
    elif damage == "cut":
        index.write_bytes(data[:70])
    elif damage == "flipped":
        index.write_bytes(data[:44] + bytes(4) + data[48:])
    elif damage == "stale":
        shutil.copy(first, second)
    else:
        second.write_bytes(first.read_bytes()[:-struct.calcsize("<QQQII12sI")])
    assert summary(folder, "--service", "shop")["samples"] == samples_by("service", folder)["shop"]


def test_a_restarted_agent_keeps_the_index_but_for_deleted_files(hosts):
    folder = shutil.copytree(hosts / "a", "copy")
    gone = recordings(folder)[0]
    gone.unlink()
    mixprof("agent", "--dir", folder, "--", "true")
    assert gone.name.encode() not in Path(folder, INDEX).read_bytes()
    assert opened_by_report(folder, "--service", "cart")[0] == [0]


def test_the_folders_of_several_hosts_are_summed_and_told_apart(hosts):
    alone = {f"web-{name}": summary(hosts / name, "--service", "shop")["samples"] for name in "ab"}
    for more in ("-i", hosts / "b"), (hosts / "b", hosts / "a/../b"), ("-i", hosts):
        assert samples_by("host", hosts / "a", *more, "--service", "shop") == alone
    assert samples_by("host", hosts, "--service", "shop", "--label", "host=web-b") == {
        "web-b": alone["web-b"]}
    assert set(samples_by("folder", hosts)) == {str(hosts / "a"), str(hosts / "b")}
    assert "on 2 hosts" in mixprof("report", "-i", hosts).stdout
    rows = summary(hosts, "-s", "pid", "--service", "cart", "--comms", "sampled")["rows"]
    assert sorted(row["labels"]["host"] for row in rows) == ["web-a", "web-b"]
    assert rows[0]["pid"] == rows[1]["pid"]


def test_a_folder_from_before_the_labels_is_read_whole_and_says_how():
    folder = FIXTURES / "agent-1"
    whole = mixprof_stacks(folder)
    assert whole and mixprof_stacks(folder, "--service", "sampled") == whole
    assert "from their cgroups and process names" in mixprof(
        "report", "-i", folder, "-s", "service").stderr
    recording = HandMade()
    recording.cgroup(7, "/system.slice/shop@1.service")
    recording.sample("parse", 1, cgroup=7)
    recording.sample("parse", 2, [(TEXT, "service", "stated")], cgroup=7)
    recording.sample("draw", 4)
    assert {tuple(row["labels"].values()): row["self"] for row in summary(
        recording.save(), "-s", "service,unit,host")["rows"]} == {
            ("shop", "shop@1.service", "host"): 1, ("stated", "shop@1.service", "host"): 2,
            ("app", None, "host"): 4}


# Many values.

def test_each_of_very_many_services_is_stored_and_shown(cgroup):
    count = 100_000 if THOROUGH else 4500
    Path("agent.conf").write_text("exclude = name-7\n")
    with agent("-G", cgroup.name, "-e", "page-faults", "-c", 1, "-m", "8M", "--interval", "1h",
               "--config", "agent.conf") as running:
        cgroup.start(build_native("renames.c"), count).wait()
        print(f"{running.metrics()['process_resident_memory_bytes'] / 1e6:.0f} MB")
        assert running.stop()[1] == 0
    names = {f"name-{number}" for number in range(count)} - {"name-7"}
    assert {name for name in samples_by("service", "out") if "name-" in name} == names
    assert list(samples_by("service", "out", "--service", f"name-{count - 1}")) == [
        f"name-{count - 1}"]
    for name in FORMATS:
        mixprof("report", "-i", "out", "--format", name, "-s", "service", "-o", f"result.{name}")
    assert set(re.findall(r"name-\d+", Path("result.script").read_text())) == names
