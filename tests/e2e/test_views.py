"""Every runtime through every way of sampling, folded frames, and views by runtime."""

import collections
import contextlib
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

import attaching
import installed
import passive
import pyroscope
import services
from agents import Cgroup, agent
from conditions import THOROUGH
from harness import (LATER_HALF, MIXPROF, WORKLOADS, assert_share, background, build_mono, mixprof,
                     mixprof_stacks, perf_stacks, summary, wait_until)
from services import RUNTIMES

EVALUATOR = "_PyEval_EvalFrameDefault"


def is_of_the_service(stack):
    """Go's monitor goes by the clock, and .NET's work for a session, JIT included, is fixed."""
    return not re.search(r"runtime\.sysmon|System\.Diagnostics\.Tracing|^_*clone3?;.*libcoreclr",
                         ";".join(stack))


class Machine:
    """A service of each runtime, each in a container. They share one CPU, and only when in use."""

    def __init__(self, cgroup):
        self.cgroup, self.pids = cgroup, {}
        container = ("taskset", "-c", min(os.sched_getaffinity(0)), "unshare", "-mpf",
                     "--kill-child", "--mount-proc", "sh", "-c",
                     attaching.private_tmp() + ' && exec "$@"', "-")
        for runtime in RUNTIMES:
            self.pids[runtime] = attaching.only_child(cgroup.start(
                *container, *services.command(runtime), under=runtime, is_announced=True,
                TMPDIR="/tmp"))
            os.kill(self.pids[runtime], signal.SIGSTOP)

    def signal(self, number):
        for pid in self.pids.values():
            os.kill(pid, number)

    def assert_named(self, path="perf.data"):
        for runtime, pid in self.pids.items():
            print(runtime)
            # A runtime's own threads go by the clock, so their share grows with the machine's load.
            name = Path(f"/proc/{pid}/comm").read_text().strip()
            assert_share(mixprof_stacks(path, "--pid", pid, "--comms", name, *LATER_HALF),
                         lambda stack: services.is_right(runtime, stack), 0.9,
                         among=is_of_the_service, minimum=30)


@pytest.fixture(scope="module")
def stopped_machine():
    with Cgroup() as cgroup:
        yield Machine(cgroup)
        # A container's processes outlive their `unshare` for a moment.
        cgroup.stack.close()
        wait_until(lambda: "populated 0" in (cgroup.path / "cgroup.events").read_text())


@pytest.fixture
def machine(stopped_machine):
    stopped_machine.signal(signal.SIGCONT)
    yield stopped_machine
    stopped_machine.signal(signal.SIGSTOP)


@pytest.mark.parametrize("selection", ["-a", "-G", "-p"])
def test_each_selection_names_every_runtime_in_its_container(machine, selection):
    value = {"-a": [], "-G": [machine.cgroup.name],
             "-p": [",".join(map(str, machine.pids.values()))]}[selection]
    attaching.attach(machine.pids["python"], 0.15, "-F", 1999, selection, *value)
    machine.signal(signal.SIGSTOP)
    machine.assert_named()
    for runtime, pid in machine.pids.items():
        report = summary("perf.data", "--pid", pid, "--sort", "runtime,sym", *LATER_HALF)
        row, own = report["rows"][0], report["own_code"][0]
        assert row["runtime"] == runtime and services.leaf_name(runtime) in row["name"]
        assert own["name"] == row["name"] and "outer" in " ".join(own["callers"]).lower()


def test_top_gives_self_time_to_each_runtimes_own_function(machine):
    table = mixprof("top", "-G", machine.cgroup.name, "--duration", 3, "-d", 1, "--zero").stdout
    # The very last table may be of a few milliseconds.
    last = table.split("Self")[-2]
    hottest = re.findall(r"([\d.]+)% +[\d.]+% .*\[[.j]\] (.*)", last)[:len(RUNTIMES) - 1]
    assert len(hottest) == len(RUNTIMES) - 1, last
    # Mono and .NET run one program, and share its row.
    assert "Work:Spin" in hottest[0][1] and float(hottest[0][0]) > 1.4 * float(hottest[1][0]), last
    assert all("leaf" in name for _, name in hottest[1:]), last


def test_the_agent_records_and_pushes_every_runtime(machine):
    with pyroscope.Server().serving() as server:
        with agent("-G", machine.cgroup.name, "-F", 999, "--push", server.url) as running:
            running.wait_for("samples_written_total", 3000)
            running.stop()
    machine.signal(signal.SIGSTOP)
    machine.assert_named("out")
    pushed = [stack for profile in server.profiles for stack, _, _ in profile.stacks
              if "Worker.middle" in ";".join(stack)]
    assert pushed and not any(EVALUATOR in stack for stack in pushed)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_launched_runtime_is_named(runtime):
    with background(MIXPROF, "record", "--", *services.command(runtime), stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE, text=True) as recorder:
        assert recorder.stdout.readline() == "ready\n"
        pid = attaching.only_child(recorder)
        end = attaching.cpu_seconds(pid) + 0.4
        wait_until(lambda: attaching.cpu_seconds(pid) >= end)
        recorder.terminate()
        log = recorder.communicate(timeout=60)[1]
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
    assert "--no-inject" not in log
    assert_share(mixprof_stacks(), lambda stack: services.is_right(runtime, stack), 0.95,
                 among=lambda stack: services.leaf_name(runtime) in stack[-1])


# Node, Python and Ruby have such a test of their own.
@pytest.mark.parametrize("runtime", RUNTIMES if THOROUGH else ["java", "dotnet", "php", "perl"])
def test_processes_that_live_200_ms_are_named_once_their_runtime_has_been_seen(runtime):
    def run_for(seconds):
        """At least half of that time is in its own code, however slowly it starts."""
        process = cgroup.start(*services.command(runtime), is_announced=True)
        ready[process.pid] = time.monotonic()
        end = max(seconds, attaching.cpu_seconds(process.pid) + seconds / 2)
        wait_until(lambda: attaching.cpu_seconds(process.pid) >= end)
        process.kill()
        process.wait()

    ready = {}
    services.command(runtime)
    with Cgroup() as cgroup, background(MIXPROF, "record", "-G", cgroup.name) as recorder:
        wait_until(lambda: Path("perf.data").exists() and Path("perf.data").stat().st_size)
        run_for(0.4)
        ready.clear()
        for _ in range(3):
            run_for(0.2)
        recorder.send_signal(signal.SIGINT)
        assert recorder.wait(timeout=60) == 0
    stacks = collections.Counter()
    for pid, start in ready.items():
        flags = ("--pid", pid, "--time", f"{start:.6f},")
        busiest = summary("perf.data", *flags, "--sort", "tid")["rows"][0]["tid"]
        stacks.update(mixprof_stacks("perf.data", *flags, "--tid", busiest))
    assert_share(stacks, lambda stack: services.leaf_name(runtime) in ";".join(stack), 0.9)


@pytest.mark.sanitized
def test_an_interpreters_frames_are_folded_unless_asked_for():
    passive.sample(*services.command("python"), seconds=0.6)
    chain = tuple(f"py::{name}:{WORKLOADS / 'known_stacks.py'}"
                  for name in ("<module>", "main", "outer", "Worker.middle", "leaf"))
    folded = mixprof_stacks("perf.data", *LATER_HALF)
    assert_share(folded, lambda stack: stack[-5:] == chain and EVALUATOR not in stack, 0.9)
    for raw in mixprof_stacks("perf.data", "--raw-frames"), perf_stacks():
        assert_share(raw, lambda stack: EVALUATOR in stack
                     and tuple(name for name in stack if name in chain) == chain, 0.99,
                     among=lambda stack: chain[-1] in stack)
    assert chain[-2] in mixprof("report", "--callers", "leaf").stdout
    script = mixprof("script", *LATER_HALF).stdout
    assert script.count(EVALUATOR) < script.count(chain[-1]) / 10
    assert re.search(r"9\d\.\d+%.* python\n|100\.00%.* python\n",
                     mixprof("report", "--sort", "runtime", *LATER_HALF).stdout)


@pytest.mark.parametrize("runtime", ["dotnet", "mono"])
def test_async_methods_and_iterators_show_as_themselves(runtime):
    command = (installed.build_dotnet("StateMachines.cs", 10) if runtime == "dotnet"
               else ("mono", build_mono("StateMachines.cs")))
    # A profile of types would let .NET inline the iterator.
    mixprof("record", "-F", 1999, "--", *command, env={**os.environ, "DOTNET_TieredPGO": "0"})
    main, order, pay, items, spin = (
        f"Shop.Cart:{name}" for name in ("Main ()", "Order", "Pay", "Items", "Spin ()"))
    shown = collections.Counter()
    for stack, count in mixprof_stacks().items():
        if stack[-1] == spin and main in stack:
            shown[tuple(name for name in stack[stack.index(main):]
                        if "TaskCompletionSource" not in name)] += count
    known = {(main, order, pay, spin), (main, pay, spin), (main, pay, order, items, spin)}
    assert_share(shown, known.__contains__, 0.99)
    assert known <= set(shown)

    assert {order, pay, items} <= {name for stack in perf_stacks() for name in stack}
    raw = ";".join(";".join(stack) for stack in mixprof_stacks("perf.data", "--raw-frames"))
    assert re.search("<Pay>[^;]*:MoveNext", raw) and "AsyncTaskMethodBuilder" in raw
