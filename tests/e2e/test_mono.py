"""Mono under `record`: launched with the hook, and running without it."""

import collections
import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from conditions import THOROUGH
from harness import (MIXPROF, TRUNCATED, WORKLOADS, assert_share, background, both_views,
                     build_mono, mixprof, mixprof_stacks, perf_samples, run, summary, wait_until)
from known_stacks import MONO, SCENARIOS, assert_known_stacks, program_method
from mono_files import HOOK, hook_environment, large_source, mono_command, only, read_loads

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
FAST = ("-F", "3999")
SPIN = "Known.Work:Spin (int)"
NO_HOOK = re.compile("Mono (runs without|did not load) the hook")


def record(*arguments, **options):
    return mixprof("record", *FAST, *arguments, **options)


def frames_of(stacks):
    return {frame for stack in stacks for frame in stack}


def scenario_shares(stacks):
    counts = collections.Counter()
    for stack, count in stacks.items():
        runs = [name for name in map(program_method, stack) if name and name.endswith(".Run")]
        counts[runs[0] if runs else None] += count
    del counts[None]
    return {name: count / sum(counts.values()) for name, count in counts.items()}


def judge_burns(thread, stack):
    """A verdict on each frame that is named BurnN, or that stands where only Burn can."""
    burn = f":Burn{thread[-1]} "
    return [burn in frame for caller, frame in zip(("", *stack), stack)
            if ":Burn" in frame or (caller == "Churn.Plugin:Run (int,int)" and ":" in frame)]


def judge_generations(path="perf.data"):
    """Counts the right and the wrong names in a recording of Churn.cs."""
    ours, perfs = collections.Counter(), collections.Counter()
    folded = mixprof("report", "-i", path, "--format", "folded", "--weight", "samples").stdout
    for frames, _, count in (line.rpartition(" ") for line in folded.splitlines()):
        thread, *stack = frames.split(";")
        ours.update(judge_burns(thread, stack) * int(count))
    for sample in perf_samples(path):
        perfs.update(judge_burns(sample.comm, sample.stack))
    assert ours == perfs
    return ours[True], ours[False]


@pytest.mark.parametrize("version, unwind", [
    ("6.8", "bpf"), ("6.8", "copy"), ("6.12", "bpf"), ("boehm", "bpf"), ("host", "bpf")])
def test_known_stacks(version, unwind, monkeypatch):
    # A stack copy cannot hold the frame of Boehm's parallel marker, as docs/mono.md says.
    monkeypatch.setenv("GC_MARKERS", "1")
    result = record("--unwind", unwind, "--", *mono_command(version), build_mono("KnownStacks.cs"),
                    "1.5")
    assert not NO_HOOK.search(result.stderr)
    for stacks in both_views():
        assert_known_stacks(stacks, MONO, 0.99)
        reads = [stack for stack in stacks if "read_zero" in stack]
        assert reads and all("Known.Syscalls:Fill ()" in stack for stack in reads)


def test_the_compilers_stacks_reach_main():
    record("--unwind", "bpf", "--", "mcs", "-target:library", large_source(1500))
    main = "Mono.CSharp.Driver:Main (string[])"
    samples = [sample.stack for sample in perf_samples() if sample.pid == sample.tid]
    first = next(i for i, stack in enumerate(samples) if main in stack)
    last = max(i for i, stack in enumerate(samples) if main in stack)
    assert_share(collections.Counter(samples[first:last]), lambda stack: main in stack, 0.99)
    assert_share(mixprof_stacks(), lambda stack: main in stack, 0.99,
                 among=lambda stack: TRUNCATED in stack or "mono_runtime_run_main_checked" in stack
                 or any(frame.startswith("Mono.CSharp") for frame in stack))


@pytest.mark.parametrize("mode, unwind", [
    ("domains", "bpf"), ("domains", "copy"), ("dynamic", "bpf")])
def test_reused_addresses_get_the_name_of_their_time(mode, unwind):
    # At the usual rate, a short stall fills the queue with deep copies, which are then shortened.
    rate, generations = (999, 16) if unwind == "copy" else (3999, 8)
    mixprof("record", "-F", rate, "--unwind", unwind, "--", "mono", build_mono("Churn.cs"), mode,
            100 if THOROUGH else generations, "500", env=hook_environment("slack=1000000000"))
    right, wrong = judge_generations()
    print(f"{right} right, {wrong} wrong")
    assert right > 300 and wrong <= right / 1000
    if mode == "domains":
        loads = read_loads(only("jit-*.dump"))
        assert any(0 <= burn.start - old.start < old.size and old.time < burn.time
                   for burn in loads if "Burn" in burn.name for old in loads), "nothing was reused"
    # The kernel path learns only from the first unload that this program's code does not last.
    assert_share(mixprof_stacks(), lambda stack: TRUNCATED not in stack,
                 0.99 if THOROUGH or unwind == "copy" else 0.8)


@pytest.mark.parametrize("version", ["6.8", "host"])
@pytest.mark.sanitized
def test_a_report_has_the_runtimes_own_counts(version):
    output = record("--", *mono_command(version), build_mono("RuntimeEvents.cs")).stdout
    runtime = summary()["runtime"]
    calls = [[int(word) for word in line.split()[2:]] for line in output.splitlines()[:-1]]

    assert runtime["gc"]["generations"][:2] == [int(word) for word in output.split()[-2:]]
    assert 0 < runtime["gc"]["median_ns"] <= max(end - start for start, end in calls)
    assert runtime["counts"]["domain_unload"] == runtime["counts"]["assembly_unload"] == 1
    assert runtime["jit"]["count"] and runtime["counts"]["aot_load"] and runtime["heap"]
    assert "GC pauses" in mixprof("report").stdout


def test_lines_are_those_of_the_source():
    record("--lines", "--", "mono", build_mono("KnownStacks.cs", "-debug"), "0.3", "plain")
    row = next(line for line in mixprof("report", "--lines").stdout.splitlines() if SPIN in line)
    number = int(re.search(r"KnownStacks\.cs:(\d+)", row)[1])
    source = (WORKLOADS / "KnownStacks.cs").read_text().splitlines()
    assert any(" Spin(" in line for line in source[number - 7:number])


def test_a_build_tool_and_the_compiler_that_it_starts_are_whole():
    Path("build.proj").write_text(
        '<Project xmlns="http://schemas.microsoft.com/developer/msbuild/2003"><Target Name="All">'
        f'<Exec Command="mcs -target:library {large_source(20)}"/></Target></Project>')
    record("--", "xbuild", "build.proj")
    for stacks in both_views():
        assert_share(stacks, lambda stack: TRUNCATED not in stack, 0.99)
        assert {"Mono.CSharp.Driver:Main (string[])",
                "Mono.XBuild.CommandLine.MainClass:Main (string[])"} <= frames_of(stacks)


def test_the_settings_of_env_load_the_hook():
    settings = mixprof("env", "mono").stdout
    script = f'set -a\n{settings}\nMIXPROF_MONO=$MIXPROF_MONO,folder=. exec mono "$0" 0 plain'
    run("sh", "-c", script, build_mono("KnownStacks.cs"))
    assert SPIN in {load.name for load in read_loads(only("jit-*.dump"))}


def test_children_get_the_hook_and_keep_their_options():
    result = record("--", "sh", "-c", 'mono "$0" 0.3 plain; echo "$MONO_ENV_OPTIONS|$LD_PRELOAD"',
                    build_mono("KnownStacks.cs"), env=dict(os.environ, MONO_ENV_OPTIONS="--debug"))
    assert result.stdout.endswith("--debug --profile=mixprof|\n")
    assert SPIN in frames_of(mixprof_stacks()) and not NO_HOOK.search(result.stderr)


def test_an_installed_hook_loads_for_another_user():
    prefix = Path("private prefix")
    for source, folder in (MIXPROF, "bin"), (HOOK, "lib/mixprof"):
        (prefix / folder).mkdir(parents=True)
        shutil.copy(source, prefix / folder)
    prefix.chmod(0o700)
    with tempfile.TemporaryDirectory() as public:
        os.chmod(public, 0o755)
        program = shutil.copy(build_mono("KnownStacks.cs"), public)
        result = run(prefix / "bin/mixprof", "record", *FAST, "--user", "nobody", "--",
                     "mono", program, "0.3", "plain")
    assert "hook" not in result.stderr and SPIN in frames_of(mixprof_stacks())


def test_a_mono_that_ignores_the_hook_is_noticed_and_still_named():
    recording = Path("perf.data")
    with background(MIXPROF, "record", "--", "env", "-u", "LD_LIBRARY_PATH", "mono",
                    build_mono("KnownStacks.cs"), "60", "plain", stderr=subprocess.PIPE,
                    text=True) as recorder:
        # Its memory can be read only while it lives.
        wait_until(lambda: recording.exists() and SPIN.encode() in recording.read_bytes())
        recorder.terminate()
        messages = recorder.communicate()[1]
    assert "Mono did not load the hook" in messages and "mixprof env" in messages
    assert SPIN in frames_of(mixprof_stacks())


def wait_for_generations(mono, more):
    """Waits until Churn.cs has ended so many generations after those that it has printed."""
    os.read(mono.stdout.fileno(), 1 << 16)
    for _ in range(more):
        os.read(mono.stdout.fileno(), 1 << 16)


def test_a_service_with_the_hook_is_named_late_and_across_new_files():
    with background("mono", build_mono("Churn.cs"), "domains", "0", "1000",
                    env=hook_environment("slack=1000"), **PIPES) as mono:
        mono.stdout.readline()
        dump = Path(f"jit-{mono.pid}.dump")
        os.link(dump, "first")
        with background(MIXPROF, "record", "-p", mono.pid, stderr=subprocess.PIPE,
                        text=True) as recorder:
            wait_until(lambda: not dump.samefile("first"))
            wait_for_generations(mono, 3)
            recorder.terminate()
            summary_text = recorder.communicate()[1]
    right, wrong = judge_generations()
    assert right > 100 and wrong == 0 and dump.exists()
    assert "hook" not in summary_text and summary()["unnamed"] <= right / 100


@pytest.mark.parametrize("version", ["6.8", "6.12", "host"])
@pytest.mark.sanitized
def test_attaching_gives_the_names_and_shares_of_launching(version):
    scenarios = [name for name in SCENARIOS if name != "Threads"]
    command = [*mono_command(version), build_mono("KnownStacks.cs")]
    arguments = [name.lower() for name in scenarios]
    record("-o", "launched.data", "--", *command, "1.5", *arguments)
    with background(*command, "3", *arguments, **PIPES) as mono:
        assert mono.stdout.readline() == "ready\n"
        result = record("-p", mono.pid)
        assert mono.communicate()[0] == "done\n" and mono.returncode == 0

    assert "without the hook" in result.stderr
    assert ("LD_PRELOAD=" if version == "host" else "mixprof env") in result.stderr
    for stacks in both_views():
        assert_known_stacks(stacks, MONO, 0.99, scenarios)
    launched, attached = mixprof_stacks("launched.data"), mixprof_stacks()
    assert scenario_shares(attached) == pytest.approx(scenario_shares(launched), abs=0.08)
    spinning = [{stack[:stack.index(SPIN)] for stack in stacks if SPIN in stack}
                for stacks in (launched, attached)]
    assert frames_of(spinning[0]) == frames_of(spinning[1])


def attach_five_times(version, *churn):
    """Two recorders come and go during start-up. The others stay until the program ends."""
    with contextlib.ExitStack() as stack:
        mono = stack.enter_context(background(*mono_command(version), build_mono("Churn.cs"),
                                              "both", "0", *churn, **PIPES))
        recorders = []
        for turn in range(5):
            recorders.append(stack.enter_context(background(
                MIXPROF, "record", "-p", mono.pid, "-o", f"{turn}.data",
                *(["--duration", "0.2"] if turn < 2 else []), stderr=subprocess.PIPE, text=True)))
            if turn:
                mono.stdout.readline()
        wait_until(lambda: all(Path(f"{turn}.data").exists() for turn in range(5)))
        for _ in range(2):
            mono.stdout.readline()
        assert "done" in mono.communicate(timeout=120)[0] and mono.returncode == 0
        for recorder in recorders:
            assert "go unnamed" not in recorder.communicate(timeout=120)[1]
            assert recorder.returncode == 0


def test_attaching_many_times_harms_nothing_and_names_nothing_wrongly():
    right = 0
    for number in range(10 if THOROUGH else 2):
        attach_five_times(("6.8", "6.12", "host")[number % 3],
                          *([2000], [50, "gc"], [700], [700, "gc"])[number % 4])
        for turn in range(5):
            named, wrong = judge_generations(f"{turn}.data")
            Path(f"{turn}.data").unlink()
            assert wrong == 0
            right += named
    print(f"{right} named")
    assert right > 100


def test_an_unknown_build_gets_a_message_and_no_names():
    impostor = shutil.copy(shutil.which("sha256sum"), "mono-sgen")
    with background(f"./{impostor}", "/dev/zero") as process:
        result = record("-p", process.pid, "--duration", "0.3")
    assert "compiled methods go unnamed: cannot find mono_get_root_domain" in result.stderr
