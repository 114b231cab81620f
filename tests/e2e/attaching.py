"""Records processes that are already running, for a stretch of their own CPU time."""

import contextlib
import os
import shlex
import signal
import subprocess
from pathlib import Path

import installed
from harness import MIXPROF, ROOT, background, wait_until


@contextlib.contextmanager
def running(*command, **options):
    """Starts a workload, and waits for its first line."""
    with background(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
                    **options) as process:
        assert process.stdout.readline() == "ready\n"
        yield process


def private_tmp(access="rw"):
    """Shell commands for a new /tmp, which keeps a checkout or runtimes from the old."""
    steps = ["mount -t tmpfs none /mnt"]
    for folder in ROOT, installed.FOLDER.resolve():
        if folder.is_relative_to("/tmp") and folder.exists():
            place = shlex.quote(str("/mnt" / folder.relative_to("/tmp")))
            steps.append(f"mkdir -p {place} && mount --bind {shlex.quote(str(folder))} {place}")
    return " && ".join([*steps, f"mount -o remount,{access} /mnt", "mount --move /mnt /tmp"])


def only_child(process):
    return int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())


def thread_names(pid):
    names = []
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            names.append((task / "comm").read_text().strip())
    return names


def session_threads(pid):
    """The .NET diagnostics server's thread, and one for each session."""
    return thread_names(pid).count(".NET EventPipe")


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def attach(pid, seconds, *selection):
    """Records into perf.data while `pid` uses that much CPU time. Returns the recorder's log."""
    output = Path("perf.data")
    output.unlink(missing_ok=True)
    # How soon a recorder learns a process must not depend on what other tests are running.
    with background("nice", "-n", -15, MIXPROF, "record", *(selection or ("-p", pid)),
                    stderr=subprocess.PIPE, text=True) as recorder:
        wait_until(lambda: recorder.poll() or output.exists() and output.stat().st_size)
        end = cpu_seconds(pid) + seconds
        wait_until(lambda: recorder.poll() or cpu_seconds(pid) >= end)
        recorder.send_signal(signal.SIGINT)
        log = recorder.communicate(timeout=60)[1]
    assert recorder.returncode == 0, log
    return log
