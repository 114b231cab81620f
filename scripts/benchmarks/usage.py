"""What a profiler itself uses, in user space and in BPF, apart from what it profiles."""

import contextlib
import ctypes
import os
import platform
import re
import struct
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

MEGABYTE = 1e6
BPF_SYSCALL = {"x86_64": 321, "aarch64": 280}[platform.machine()]
BPF_PROG_GET_FD_BY_ID = 13
BPF_ENABLE_STATS = 32


@dataclass
class Usage:
    wall: float = 0
    cpu: float = 0  # seconds, with BPF's
    memory: float = 0  # megabytes at the peak, with BPF maps

    def __add__(self, later: "Usage") -> "Usage":
        return Usage(self.wall + later.wall, self.cpu + later.cpu, max(self.memory, later.memory))


def _bpf(command: int, argument: int) -> int:
    attr = ctypes.create_string_buffer(struct.pack("I", argument), 16)
    fd: int = ctypes.CDLL(None, use_errno=True).syscall(BPF_SYSCALL, command, attr, len(attr))
    if fd < 0:
        raise OSError(ctypes.get_errno(), f"bpf command {command} failed")
    return fd


def read_numbers(path: Path) -> dict[str, int]:
    """The "name: number" lines of a file in /proc."""
    return {name: int(value)
            for name, value in re.findall(r"(?m)^(\w+):\s+(\d+)", path.read_text())}


class BpfObjects:
    """Holds on to a process's BPF programs, so that their run time can be read after its exit."""

    def __init__(self) -> None:
        self.programs: dict[int, int] = {}
        self.map_sizes: dict[int, int] = {}

    def find(self, pid: int) -> None:
        with contextlib.suppress(OSError):  # descriptors come and go
            for path in Path(f"/proc/{pid}/fdinfo").iterdir():
                numbers = read_numbers(path)
                if "map_id" in numbers:
                    self.map_sizes[numbers["map_id"]] = numbers["memlock"]
                elif "run_cnt" in numbers and numbers["prog_id"] not in self.programs:
                    number = numbers["prog_id"]
                    self.programs[number] = _bpf(BPF_PROG_GET_FD_BY_ID, number)

    def seconds(self) -> float:
        return sum(read_numbers(Path(f"/proc/self/fdinfo/{fd}"))["run_time_ns"]
                   for fd in self.programs.values()) / 1e9

    def megabytes(self) -> float:
        return sum(self.map_sizes.values()) / MEGABYTE


@contextlib.contextmanager
def watch_bpf() -> Iterator[BpfObjects]:
    """The kernel times BPF programs for as long as this descriptor is open."""
    statistics = _bpf(BPF_ENABLE_STATS, 0)
    objects = BpfObjects()
    try:
        yield objects
    finally:
        for fd in statistics, *objects.programs.values():
            os.close(fd)


def apart(*command: object) -> list[object]:
    """Runs a command as an orphan, so that its usage is not added to that of whoever started it."""
    return ["sh", "-c", '("$@" </dev/null &) | cat', "sh", *command]


def _start(command: tuple[object, ...], output: str) -> "subprocess.Popen[bytes]":
    with open(output, "wb") as out, open("errors", "wb") as errors:
        return subprocess.Popen([str(word) for word in command], stdout=out, stderr=errors)


def _reap(process: "subprocess.Popen[bytes]", start: float) -> Usage:
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    if status:
        raise RuntimeError(f"{process.args!r} failed:\n{Path('errors').read_text()}")
    return Usage(time.monotonic() - start, usage.ru_utime + usage.ru_stime)


def time_command(*command: object, output: str = os.devnull) -> Usage:
    """Only the wall time, and the CPU time outside BPF."""
    start = time.monotonic()
    return _reap(_start(command, output), start)


def measure(*command: object, output: str = os.devnull) -> Usage:
    with watch_bpf() as bpf:
        start = time.monotonic()
        # A child's peak starts from its parent's, so the parent has to be small.
        timer = _start(("/usr/bin/time", "-o", "peak", "-f", "%M", *command), output)
        children = Path(f"/proc/{timer.pid}/task/{timer.pid}/children")
        while not os.waitid(os.P_PID, timer.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            for pid in children.read_text().split():
                bpf.find(int(pid))
            time.sleep(0.1)
        usage = _reap(timer, start)
        usage.cpu += bpf.seconds()
        usage.memory = int(Path("peak").read_text()) * 1024 / MEGABYTE + bpf.megabytes()
        return usage


def cpu_seconds(pid: int) -> float:
    """Of a running process, without its children."""
    return time.clock_gettime(~pid << 3 | 2)
