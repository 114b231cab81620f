"""Runs named shell steps on this host or in an emulated guest, and keeps what each one did.

A guest takes seconds to boot, so it runs all of its steps at once and the tests judge them later.
"""

import collections
import functools
import os
import platform
import re
import shutil
import tempfile
from pathlib import Path

from harness import (BUILD, MIXPROF, PERF_SCRIPT, ROOT, TRUNCATED, WORKLOADS, assert_share,
                     build_mono, mixprof_stacks, parse_perf_script, run)
from known_stacks import MONO, SCENARIOS, assert_known_stacks

HOST = "arm64" if platform.machine() == "aarch64" else "amd64"
CAPABILITIES = ("perfmon", "bpf", "sys_ptrace", "dac_read_search", "syslog")
# Read now, since each test has a home of its own.
VM_CACHE = os.environ.get(
    "VM_CACHE", Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "vm-run")

# A guest's clock counts its instructions, so while the recorder waits a millisecond for one of the
# host's files, the workload runs on for tens. So the results, and the libraries of the C workloads,
# are in the guest's memory.
GUEST_PRELUDE = """
shared=$PWD
cp -r . /tmp/steps && cd /tmp/steps
[ ! -d /usr/lib/debug ] || mount -t tmpfs none /usr/lib/debug
export LD_LIBRARY_PATH=/tmp/lib
libraries=/usr/lib/$(uname -m)-linux-gnu
mkdir /tmp/lib && cp $libraries/libc.so.6 $libraries/ld-linux-*.so.? /tmp/lib
mount --bind /tmp/lib/ld-linux-* $libraries/ld-linux-*.so.?
"""
GUEST_EPILOGUE = 'cp "$step".* "$shared"\n'

PRELUDE = f"""
results=$PWD
# Another user cannot reach this folder.
cp -r bin "$SCRATCH" && chmod -R a+rX "$SCRATCH"
bin=$SCRATCH/bin
PATH=$bin:$PATH
export HOME=$PWD
nobody='setpriv --reuid 65534 --regid 65534 --clear-groups'
record() {{ mixprof record -o "$results/$step.data" "$@"; }}
# Records as an ordinary user who holds the capabilities in $1, such as +perfmon,+bpf.
record_with() {{
    capabilities=$1 && shift
    home=$(mktemp -d -p "$SCRATCH") && chown 65534 "$home"
    (cd "$home" && HOME=$home $nobody --inh-caps "$capabilities" --ambient-caps "$capabilities" \\
        mixprof record "$@")
    status=$?
    [ ! -f "$home/perf.data" ] || cat "$home/perf.data" >"$results/$step.data"
    rm -rf "$home"
    return $status
}}
read_with_perf() {{ perf {" ".join(PERF_SCRIPT)} -f -i "$results/$step.data" >"$step.script"; }}
# What these do lasts until the step ends. Only a guest may change a setting.
defer() {{ deferred="$1; $deferred"; trap 'eval "$deferred"' EXIT; }}
beside() {{ "$@" >/dev/null & defer "kill $!"; }}
setting() {{
    defer "echo $(cat /proc/sys/kernel/$1) >/proc/sys/kernel/$1"
    echo "$2" >/proc/sys/kernel/$1
}}
"""


class Step(collections.namedtuple("Step", "base status stdout stderr")):
    @property
    def data(self):
        """The recording of a step that succeeded."""
        assert self.status == 0, self.stderr
        return self.base.with_suffix(".data")

    @property
    def perf_samples(self):
        """What the machine's own perf read from it."""
        return parse_perf_script(self.data.with_suffix(".script").read_text())


def vm_run(*arguments, **settings):
    return run(ROOT / "scripts" / "vm-run", *arguments, timeout=1300,
               env={**os.environ, "VM_CACHE": str(VM_CACHE), "VM_TIMEOUT": "1200", **settings})


@functools.lru_cache(maxsize=None)
def _build_for(arch):
    if arch == HOST:
        return MIXPROF.parent
    run("flock", BUILD / "arm64.lock", "make", "-C", ROOT, f"-j{os.cpu_count()}", "arm64",
        "CFLAGS=-O1", timeout=900, env={**os.environ, "VM_CACHE": str(VM_CACHE)})
    return BUILD / "arm64"


def _build_workload(name, folder, arch):
    compiler = ["gcc"]
    if arch != HOST:
        compiler = ["aarch64-linux-gnu-gcc", "--sysroot", vm_run("sysroot").stdout.strip()]
    signed = ["-mbranch-protection=pac-ret"] if arch == "arm64" else []
    run(*compiler, "-O2", "-fomit-frame-pointer", "-fno-builtin", "-pthread", "-D_GNU_SOURCE",
        *signed, WORKLOADS / f"{name}.c", "-o", folder / name)


def install(folder, arch, workloads):
    """Puts mixprof, its hook and the workloads in folder/bin."""
    build = _build_for(arch)
    target = folder / "bin"
    target.mkdir()
    for file in (build / "mixprof", *build.glob("*.so"), build_mono("KnownStacks.cs"),
                 WORKLOADS / "python_stacks.py"):
        shutil.copy(file, target)
    for name in ("counted", "native_stacks", *workloads):
        _build_workload(name, target, arch)


def run_steps(folder, steps, guest=None, workloads=(), **settings):
    """Gives a Step for each name in `steps`. `settings` are vm-run's, such as VM_SMP."""
    install(folder, guest or HOST, workloads)
    script = GUEST_PRELUDE + PRELUDE if guest else PRELUDE
    for name, commands in steps.items():
        script += f"step={name}\n(\n{commands}\n) >$step.out 2>$step.err\necho $? >$step.status\n"
        script += GUEST_EPILOGUE if guest else ""
    (folder / "steps").write_text(script)
    if guest:
        vm_run(guest, folder, "env", "SCRATCH=/tmp", "/bin/sh", "steps", **settings)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            run("env", f"SCRATCH={scratch}", "sh", "steps", cwd=folder)

    def read(name, suffix):
        return (folder / name).with_suffix(suffix).read_text(errors="backslashreplace")

    return {name: Step(folder / name, int(read(name, ".status")), read(name, ".out"),
                       read(name, ".err")) for name in steps}


def with_pmus(folder, files):
    """A prefix that runs a command on a machine whose sysfs describes these PMUs."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n")
    return ("unshare", "--mount", "sh", "-c",
            'mount --bind "$0" /sys/bus/event_source/devices && exec "$@"', folder)


def kernel_share(step):
    """The share of a step's samples that were unwound in the kernel."""
    match = re.search(r"([\d.]+)% unwound in the kernel", step.stderr)
    print(match[0] if match else "none unwound in the kernel")
    return float(match[1]) / 100 if match else 0


def assert_whole_split(path):
    """Requires whole stacks for the samples in `counted split` or `counted spin`."""
    def is_whole(stack):
        ours = [name for name in stack if name in ("_start", "main", "split")]
        return stack[0] == "_start" and ours == ["_start", "main", "split"]

    stacks = mixprof_stacks(path)
    assert_share(stacks, is_whole, 0.99,
                 among=lambda stack: "three_parts" in stack or "one_part" in stack)


def sqlite_command(rows=40000):
    return (f"sqlite3 :memory: 'with recursive n(i) as (select 1 union all select i + 1 from n "
            f"limit {rows}) select count(distinct i * 7919 % 10007) from n'")


def assert_whole_sqlite(path):
    """Judges a run of sqlite_command(), with the cut stacks, which may have been in it."""
    assert_share(mixprof_stacks(path),
                 lambda stack: TRUNCATED not in stack and "__libc_start_main" in ";".join(stack),
                 0.99, among=lambda stack: TRUNCATED in stack or "sqlite3_step" in stack)


def mono_command(seconds):
    """Runs for that much CPU time, however busy the machine is."""
    return f"""sh -c '(ulimit -t {seconds}; exec mono "$0" 1000); true' $bin/KnownStacks.exe"""


def assert_mono_stacks(path, *flags):
    """Judges a run of KnownStacks.exe with all its scenarios."""
    # That one is nearly all in the kernel, which may not be sampled.
    expected = [name for name in SCENARIOS if name != "Syscalls"]
    assert_known_stacks(mixprof_stacks(path, *flags), MONO, 0.99, expected)
