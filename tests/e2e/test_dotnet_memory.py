"""Names .NET methods from the memory of processes that run with diagnostics turned off."""

import collections
import re
import shutil
import signal
import struct
from pathlib import Path

import pytest

import dotnet_builds
import installed
import passive
from agents import Cgroup
from attaching import attach
from harness import (MIXPROF, TRUNCATED, WORKLOADS, assert_share, background, both_views, mixprof,
                     mixprof_stacks)
from known_stacks import DOTNET, assert_known_stacks
from test_dotnet import (assert_whole_and_named, churn, is_rightly_named, is_unnamed, known_stacks,
                         made_methods, versions)

SPIN = "Kinds.Work:Spin ()"
MAIN = "Kinds.Program:Main (string[])"
PREPARE = r"Kinds\.Program\.<>c:<Prepare>b__\w+ \(\)"
# The last tier would inline the state machines.
UNINLINED = {"DOTNET_TC_CallCounting": "0"}
# What each scenario of MethodKinds.cs has between Main and Spin.
BETWEEN = {
    "lines": r"Kinds\.Lines:Run \(\)",
    "inlined": r"Kinds\.Inlined:Run \(\)",
    "generic": r"Kinds\.Program:Generic \(\);Kinds\.Größe\.内側<__Canon, double>:Измерить "
               r"\(T0, T1&, M0\[,\], List<M0>\[\], nint\)",
    "async": PREPARE + r";.*Kinds\.StateMachines\.<Load>d__0:MoveNext \(\);.*"
                       r"Kinds\.StateMachines\.<Numbers>d__1:MoveNext \(\)",
    "callback": r"Kinds\.Callback:Run \(\);.*(sort|libc).*;"
                r"Kinds\.Callback:Compare \(int\*, int\*\)",
    "deep": PREPARE + r"(;Kinds\.Program:Descend \(int\)){500}",
    "dynamic": r"dynamicClass:Dynamic \(List<int>\)",
    "emitted": r"Made\.Run:Call \(\)",
    "collectible": r"Made\.RunAndCollect:Call \(\)",
}


def kinds(version, debug="portable"):
    """One build serves every version, by rolling forward."""
    _, assembly = installed.build_dotnet("MethodKinds.cs", 8, f"-debug:{debug}")
    return installed.dotnet(version), assembly


def sample(*command, seconds=0.5, flags=(), **settings):
    return passive.sample(*command, seconds=seconds, flags=flags, DOTNET_EnableDiagnostics="0",
                          DOTNET_ROLL_FORWARD="Major", **settings)


def scenario_of(stack):
    if stack[0] == TRUNCATED or MAIN not in stack:
        return None
    between = ";".join(stack[stack.index(MAIN) + 1:stack.index(SPIN)])
    return next((name for name, pattern in BETWEEN.items() if re.fullmatch(pattern, between)), None)


def assert_scenarios(stacks, names):
    assert_share(stacks, scenario_of, 0.99, among=lambda stack: SPIN in stack)
    assert {scenario_of(stack) for stack in stacks if SPIN in stack} >= set(names)


def line_of(comment):
    lines = (WORKLOADS / "MethodKinds.cs").read_text().splitlines()
    return next(f"MethodKinds.cs:{n}" for n, line in enumerate(lines, 1) if line.endswith(comment))


def callers_of_spin():
    """Samples by the frames between Spin and Main, innermost first, each with its line."""
    script = mixprof("script", "--inline", "-F", "ip,sym,srcline").stdout
    callers = collections.Counter()
    for text in script.split("\n\n"):
        frames = re.findall(r"Kinds\.(\w+:\w+) .*(?:\n +(\S*:\d+))?", text)
        if frames and frames[0][0] == "Work:Spin":
            callers[tuple(f"{name} {Path(line).name}" for name, line in frames[1:-1])] += 1
    return callers


def assert_lines_of_calls():
    wanted = {(f"Lines:Run {line_of(f'// {call} call')}",) for call in ("first", "second")}
    callers = callers_of_spin()
    assert_share(callers, wanted.__contains__, 0.99)
    assert all(callers[frames] > callers.total() / 4 for frames in wanted)


@versions
def test_known_stacks(version):
    assert "note:" not in sample(*known_stacks(version), 300, seconds=1.2)
    for stacks in both_views():
        assert_known_stacks(stacks, DOTNET, 0.99)
    tiers = {frame for stack in mixprof_stacks("perf.data", "--tiers") for frame in stack}
    assert any(re.match(r"Known\.Work:Spin \(int\).*OptimizedTier1", frame) for frame in tiers)
    assert any("PreJIT" in frame for frame in tiers)


@versions
@pytest.mark.sanitized
def test_each_kind_of_method(version):
    sample(*kinds(version), *BETWEEN, "bytes", seconds=0.8, **UNINLINED)
    assert_scenarios(mixprof_stacks("perf.data", "--raw-frames"), BETWEEN)


def test_without_bpf_and_without_precompiled_code():
    names = ["lines", "generic", "callback", "emitted"]
    sample(*kinds(10), *names, flags=("--unwind", "copy"), DOTNET_ReadyToRun="0",
           DOTNET_EnableWriteXorExecute="0", DOTNET_TieredCompilation="0")
    assert_scenarios(mixprof_stacks(), names)


@versions
def test_lines_come_from_the_pdb_beside_the_assembly(version):
    sample(*kinds(version), "lines")
    assert_lines_of_calls()


def test_an_embedded_pdb_serves_an_assembly_that_was_loaded_from_bytes():
    sample(*kinds(10, "embedded"), "bytes")
    assert_lines_of_calls()


def test_the_pdb_of_another_build_gives_no_lines():
    dotnet, assembly = kinds(10)
    shutil.copytree(assembly.parent, "copy")
    copy = Path("copy", assembly.name)
    # The assembly also holds the path at which its own PDB was written.
    copy.write_bytes(copy.read_bytes().replace(b"/workloads/", b"/elsewhere/"))
    pdb = bytearray(copy.with_suffix(".pdb").read_bytes())
    id_offset, = struct.unpack_from("<I", pdb, pdb.index(b"#Pdb") - 8)
    pdb[id_offset] ^= 1
    copy.with_suffix(".pdb").write_bytes(pdb)
    sample(dotnet, copy, "lines", seconds=0.3)
    assert_share(callers_of_spin(), lambda frames: frames == ("Lines:Run ",), 0.99)


@versions
def test_inlined_calls_show_where_the_runtime_has_recorded_them(version):
    sample(*kinds(version), "inlined", seconds=0.3, DOTNET_RichDebugInfo="1")
    wanted = [f"Inlined:{caller} {line_of(f'// calls {callee}')}" for caller, callee in
              [("Inner", "Spin"), ("Outer", "Inner"), ("Run", "Outer")]]
    # .NET 10 does not record where each call was.
    if version == 10:
        wanted[1:] = "Inlined:Outer MethodKinds.cs:0", "Inlined:Run MethodKinds.cs:0"
    assert_share(callers_of_spin(), lambda frames: list(frames) == wanted, 0.99)


def test_a_single_file_program():
    names = ["generic", "async", "dynamic"]
    sample(dotnet_builds.single_file(kinds(10)[1]), *names, **UNINLINED)
    assert_scenarios(mixprof_stacks("perf.data", "--raw-frames"), names)


def test_a_web_service_under_load():
    sample(*installed.build_dotnet("WebService.cs", 10, framework="Microsoft.AspNetCore.App"), 300,
           seconds=1.5)
    stacks = mixprof_stacks()
    assert_whole_and_named(stacks, 0.98)
    assert any("Orders:List (int)" in stack for stack in stacks)


def test_the_roslyn_compiler():
    with Cgroup() as cgroup:
        compiler = cgroup.start(*installed.csc(), "-nologo", "-optimize+",
                                *installed.csc_references(10), WORKLOADS / "KnownStacks.cs",
                                DOTNET_EnableDiagnostics="0")
        with background(MIXPROF, "record", "-G", cgroup.name) as recorder:
            assert compiler.wait(timeout=120) == 0
            recorder.send_signal(signal.SIGINT)
            assert recorder.wait(timeout=60) == 0
    assert_whole_and_named(mixprof_stacks(), 0.98)


@pytest.mark.parametrize("version, mode, unwinder", [
    (8, "collectible", "bpf"), (8, "dynamic", "copy"), (10, "mixed", "bpf"),
    (10, "collectible", "copy")])
def test_freed_code_never_has_the_name_of_its_successor(version, mode, unwinder):
    sample(*churn(version), mode, 0, flags=("--unwind", unwinder))
    calls = made_methods(mixprof_stacks())
    assert_share(calls, lambda call: is_rightly_named(call) or is_unnamed(call), 0.999)
    if unwinder == "bpf" and mode != "collectible":
        assert_share(calls, is_rightly_named, 0.9)


def test_damaged_tables_give_unnamed_frames_and_one_message():
    assert sample(*kinds(10), "damaged", "lines").count("tables are damaged") == 1
    stacks = mixprof_stacks()
    assert_share(stacks, lambda stack: scenario_of(stack) == "lines" or is_unnamed(stack[-2:]), 1,
                 among=lambda stack: stack[-1] == SPIN)
    assert_share(stacks, scenario_of, 0.4, among=lambda stack: stack[-1] == SPIN)


def test_an_unknown_build_is_unnamed_until_it_is_asked():
    with Cgroup() as cgroup:
        process = cgroup.start(dotnet_builds.unknown_build(), known_stacks(10)[1], 300, "plain",
                               "corlib", is_announced=True)
        log = attach(process.pid, 0.3, "-G", cgroup.name)
        assert log.count(f"(pid {process.pid})") == log.count("not .NET 8, 9 or 10") == 1
        assert not any("Known." in frame for stack in mixprof_stacks() for frame in stack)
        attach(process.pid, 0.6)
    assert_known_stacks(mixprof_stacks(), DOTNET, 0.97, ("Plain", "Corlib"))
