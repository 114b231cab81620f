"""The shipped configurations. Their limits are put on the agent by hand, with no systemd or pod."""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

import installed
import pyroscope
from agents import Cgroup, agent
from containers import libraries_loaded_on_demand, pod
from harness import (MIXPROF, ROOT, TRUNCATED, assert_share, build_mono, build_native,
                     mixprof_stacks, run, summary)
from known_stacks import in_program

UNIT = ROOT / "packaging" / "deploy" / "mixprof-agent.service"
# With a /tmp of its own, as under PrivateTmp=, and the runtime where its user can read it.
AS_A_SERVICE = """mount --bind "$0" "$1" && shift && mount -t tmpfs tmpfs /tmp && cd / &&
    TMPDIR=/tmp HOME=/tmp exec setpriv --reuid=54321 --regid=54321 --clear-groups "$@" """
READ_ONLY = "mount --bind out out && cd . && mount -o remount,bind,ro / && exec \"$@\""


def unit_setting(name):
    return " ".join(re.findall(rf"^{name}=(.*)", UNIT.read_text(), re.M)).split()


def system_calls(names):
    for name in names:
        if name.startswith("@"):
            lines = run("systemd-analyze", "syscall-filter", name).stdout.splitlines()[1:]
            yield from system_calls(line.strip() for line in lines if "#" not in line)
        elif name:
            yield name


def with_only(capabilities):
    kept = "".join(f",+{name.removeprefix('CAP_').lower()}" for name in capabilities)
    return "setpriv", "--no-new-privs", "--inh-caps=-all", f"--bounding-set=-all{kept}"


def as_the_unit():
    calls = ",".join(system_calls(unit_setting("SystemCallFilter")))
    launcher = ("unshare", "-m", "sh", "-c", READ_ONLY, "sh",
                *with_only(unit_setting("CapabilityBoundingSet")),
                sys.executable, Path(__file__).with_name("confine.py"), calls)
    return launcher, unit_setting("ExecStart")[2:-1]


def as_the_pod():
    container, = pod()["containers"]
    launcher = ("unshare", "-mCi", "sh", "-c", READ_ONLY, "sh",
                *with_only(container["securityContext"]["capabilities"]["add"]))
    return launcher, container["args"][1:]


def test_systemd_accepts_the_unit_and_finds_it_hardened():
    unit = Path(UNIT.name)
    unit.write_text(UNIT.read_text().replace("ExecStart=mixprof", f'ExecStart="{MIXPROF}"'))
    assert UNIT.name not in run("systemd-analyze", "verify", "--man=no", unit.resolve()).stderr
    run("systemd-analyze", "security", "--offline=yes", "--threshold=40", unit.resolve())


def test_the_package_and_so_the_image_bring_the_libraries_that_are_loaded_on_demand():
    wanted = re.search("^Recommends: (.*)", (ROOT / "packaging" / "deb").read_text(), re.M)[1]
    assert "libcurl.so.4" in libraries_loaded_on_demand()
    owners = run("dpkg", "-S", *(f"*/{os.uname().machine}-linux-gnu/{name}"
                                 for name in libraries_loaded_on_demand()))
    assert {line.split(":")[0] for line in owners.stdout.splitlines()} <= set(wanted.split(", "))


@pytest.mark.parametrize("limits, flags, mebibytes", [
    ({"memory.max": "max", "memory.high": "max"}, (), 384 + os.cpu_count()),
    ({"memory.max": 400 << 20, "memory.high": "max"}, (), 300),
    ({"memory.max": 400 << 20, "memory.high": 200 << 20}, (), 150),
    ({"memory.max": 400 << 20}, ("--max-memory", "390M"), 390),
])
def test_the_default_cap_on_memory_stays_below_a_limit_of_its_cgroups(limits, flags, mebibytes):
    Path("cgroups").mkdir()
    for name, limit in limits.items():
        Path("cgroups", name).write_text(f"{limit}\n")
    launcher = "unshare", "-m", "sh", "-c", 'mount --bind cgroups /sys/fs/cgroup && exec "$@"', "sh"
    with agent(*flags, "--", "sleep", 600, launcher=launcher) as running:
        assert running.metrics()["memory_limit_bytes"] == mebibytes << 20


@pytest.fixture
def public():
    """A folder that a service's user can read."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        os.chmod(folder, 0o755)
        (Path(folder) / "runtime").mkdir()
        yield Path(folder)


@pytest.mark.parametrize("configuration", [as_the_unit, as_the_pod])
def test_it_names_the_services_that_it_may_attach_to_old_and_new(configuration, public):
    dotnet, program = installed.build_dotnet("KnownStacks.cs", 10)
    others = build_mono("KnownStacks.cs"), build_native("sampled.c")
    for path in (*program.parent.iterdir(), *others):
        shutil.copy(path, public)
    service = (public / "runtime" / "dotnet", public / program.name, 600)
    launcher, flags = configuration()
    Path("out").mkdir()
    Path("agent.conf").touch()
    with Cgroup() as cgroup, pyroscope.Server().serving() as server:
        def start(unit, *command, is_announced=True):
            return cgroup.start("unshare", "-m", "sh", "-c", AS_A_SERVICE, dotnet.parent,
                                public / "runtime", *command,
                                under=f"{unit}.service", is_announced=is_announced)

        old = start("shop-old", *service)
        excluded = start("bank", *service)
        mono = start("shop-mono", "mono", public / "KnownStacks.exe", 600)
        # Run by the loader, the program is like a library that an upgrade has replaced.
        upgraded = start("upgraded", "ld.so", public / "sampled", "timed", 600, is_announced=False)
        upgraded.stdout.readline()
        (public / "sampled").unlink()
        with agent(*flags, "--dir", "out", "--listen", "127.0.0.1:0", "-G", cgroup.path, "-F", 499,
                   "--attach-only", f"cgroup=*{cgroup.name}/shop-*.service", "--interval", "1h",
                   "--config", "agent.conf", "--push", server.url, launcher=launcher) as running:
            new = start("shop-new", *service)
            running.wait_for("samples_written_total", 1000)
            running.stop()
    assert "without BPF" not in running.log()
    for target in (old, new, mono, excluded):
        assert_share(mixprof_stacks("out", "--tid", target.pid), in_program, 0.8, minimum=20,
                     among=lambda stack: stack[0] == TRUNCATED or "Main" in "".join(stack))
    # Only a process that is attached to tells of its collections.
    collections = [summary("out", "--pid", target.pid).get("runtime", {}).get("gc", {}).get("count")
                   for target in (old, excluded)]
    assert collections[0] and not collections[1]
    assert_share(mixprof_stacks("out", "--pid", upgraded.pid), lambda stack: "burn" in stack, 0.9,
                 minimum=20)
    assert any("do_syscall_64" in stack or "el0_svc" in stack for stack in mixprof_stacks("out"))
    assert {"shop-old", "shop-new", "bank"} <= {p.labels["service_name"] for p in server.profiles}
