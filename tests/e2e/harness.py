"""Runs mixprof and stock perf, and reads stacks from both. Stacks are tuples, root first."""

import collections
import contextlib
import functools
import hashlib
import json
import os
import re
import subprocess
import time
from pathlib import Path

from conditions import needs

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
MIXPROF = Path(os.environ.get("MIXPROF", BUILD / "mixprof"))
WORKLOADS = ROOT / "tests" / "workloads"
FIXTURES = ROOT / "tests" / "fixtures"
TRUNCATED = "[truncated]"
# perf finds tracepoints only in a mounted tracefs.
WITH_TRACEFS = ("unshare", "--mount", "sh", "-c",
                'mountpoint -q $0 || mount -t tracefs none $0; exec "$@"', "/sys/kernel/tracing")

Sample = collections.namedtuple("Sample", "comm pid tid period event stack modules")


def run(*command, check=True, timeout=240, **options):
    options.setdefault("text", True)
    if options["text"]:
        options.setdefault("errors", "backslashreplace")
    result = subprocess.run(
        [str(word) for word in command], capture_output=True, timeout=timeout, **options
    )
    assert not check or result.returncode == 0, f"{command}: {result.returncode}\n{result.stderr}"
    return result


def mixprof(*arguments, **options):
    return run(MIXPROF, *arguments, **options)


@contextlib.contextmanager
def background(*command, **options):
    process = subprocess.Popen([str(word) for word in command], **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def public_sample(name):
    needs("MIXPROF_SAMPLES")
    path = Path(os.environ["MIXPROF_SAMPLES"]) / name
    assert path.exists(), f"MIXPROF_SAMPLES does not hold {name}"
    return path


def _built_path(source, recipe, suffix=""):
    key = hashlib.sha1(source.read_bytes() + repr(recipe).encode()).hexdigest()[:12]
    # One test must not rebuild a program that another, beside it, is running.
    folder = BUILD / "workloads" / (key + os.environ.get("PYTEST_XDIST_WORKER", ""))
    folder.mkdir(parents=True, exist_ok=True)
    return folder / (source.stem + suffix)


@functools.lru_cache(maxsize=None)
def build_native(name, *flags, compiler="gcc"):
    """Compiles tests/workloads/NAME, optimised and without frame pointers."""
    output = _built_path(WORKLOADS / name, (compiler, flags))
    run(compiler, "-O2", "-g", "-fomit-frame-pointer", "-pthread", "-D_GNU_SOURCE", f"-I{ROOT}",
        WORKLOADS / name, *flags, "-o", output)
    return output


@functools.lru_cache(maxsize=None)
def build_mono(name, *flags):
    output = _built_path(WORKLOADS / name, flags, ".exe")
    run("mcs", "-optimize+", "-unsafe", *flags, WORKLOADS / name, f"-out:{output}")
    return output


def summary(path="perf.data", *flags):
    return json.loads(mixprof("report", "-i", path, "--format", "json", *flags).stdout)


def parse_folded(text):
    stacks = collections.Counter()
    for line in text.splitlines():
        frames, _, weight = line.rpartition(" ")
        stacks[tuple(frames.split(";")[1:])] += int(weight)
    return stacks


def mixprof_stacks(path="perf.data", *flags, weight="samples"):
    """Weight by stack, without the leading command name."""
    return parse_folded(
        mixprof("report", "-i", path, "--format", "folded", "--weight", weight, *flags).stdout
    )


LATER_HALF = ("--time", "50%-100%")
PERF_SCRIPT = ("script", "--max-stack", "5000", "--no-inline",
               "-F", "comm,pid,tid,period,event,ip,sym,dso")


def parse_perf_script(text):
    samples = []
    for block in filter(str.strip, text.split("\n\n")):
        header, *lines = block.strip("\n").split("\n")
        comm, pid, tid, period, event = re.match(
            r"\s*(.*?)\s+(-?\d+)/(-?\d+)\s+(\d+)\s+(\S+):", header).groups()
        frames = [re.match(r"\s*[0-9a-f]+ (.*) \((.*)\)$", line).groups() for line in lines][::-1]
        samples.append(Sample(comm, int(pid), int(tid), int(period), event,
                              tuple(name for name, _ in frames),
                              tuple(module for _, module in frames)))
    return samples


def perf_samples(path="perf.data", *flags):
    result = run("perf", *PERF_SCRIPT, "-i", path, *flags)
    # perf exits with 0 after some fatal errors.
    assert not re.search("failed|error|out of order", result.stderr, re.I), result.stderr
    return parse_perf_script(result.stdout)


def perf_stacks(path="perf.data", weight="samples"):
    stacks = collections.Counter()
    for sample in perf_samples(path):
        stacks[sample.stack] += sample.period if weight == "period" else 1
    return stacks


def both_views(path="perf.data", weight="samples"):
    return [mixprof_stacks(path, weight=weight), perf_stacks(path, weight=weight)]


def assert_share(stacks, is_right, at_least, among=lambda stack: True, minimum=50):
    """Requires that enough of the stacks chosen by `among` are right, and that some were chosen."""
    chosen = collections.Counter({s: n for s, n in stacks.items() if among(s)})
    wrong = collections.Counter({s: n for s, n in chosen.items() if not is_right(s)})
    total = sum(chosen.values())
    assert total >= minimum, f"only {total} samples to judge among {stacks.most_common(5)}"
    share = 1 - sum(wrong.values()) / total
    print(f"{share:.2%} of {total} right")
    examples = "\n".join(f"{n} {';'.join(s)[-700:]}" for s, n in wrong.most_common(8))
    assert share >= at_least, f"{share:.2%} of {total} right; wrong:\n{examples}"
    return share
