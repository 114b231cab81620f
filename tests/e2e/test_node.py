"""Node, read from its memory: every tier, inlined calls, lines, WebAssembly and moving code."""

import collections
import re
import shutil
from pathlib import Path

import pytest

import attaching
import installed
import passive
from conditions import THOROUGH
from harness import (TRUNCATED, WORKLOADS, assert_share, both_views, build_native, mixprof,
                     mixprof_stacks, perf_stacks, run)

SCRIPT = WORKLOADS / "node_stacks.js"
TYPESCRIPT = "/usr/share/nodejs/typescript/lib/typescript.js"
VERSIONS = installed.versions("node")
# The oldest and the newest. Those between them differ in little that these tests would see.
ENDS = VERSIONS if THOROUGH else [VERSIONS[0], VERSIONS[-1]]
ROOT = ["(anonymous)", "main", "repeat"]
CHAIN = ["outer", "middle", "leaf"]
TIERS = {
    "interpreted": ("--no-opt", "--no-maglev", "--no-sparkplug"),
    "baseline": ("--no-opt", "--no-maglev", "--always-sparkplug"),
    "turbofan": ("--no-maglev", "--no-turbo-inlining"),
    "inlined": ("--no-maglev",),
    "maglev": ("--no-turbofan",),
}
UNNAMED = ("[node]", "[jit]", "[baseline code]", "[optimised code]",
           "Builtins_InterpreterEntryTrampoline")


def major(version):
    return int(version.removeprefix("node"))


def node(version, *flags):
    return (installed.program(version, "node"),
            *(flag for flag in flags if flag != "--no-maglev" or major(version) > 18))


def tiers(*names):
    return pytest.mark.parametrize("version, tier", [
        (version, tier) for version in VERSIONS for tier in names
        if (major(version) >= 24 if tier == "maglev" else version in ENDS)])


def addon(version):
    shared_word = 3 if major(version) < 22 else 4
    return build_native("node_addon.c", "-shared", "-fPIC", f"-DSHARED_WORD={shared_word}")


def own(stack, also=()):
    return [frame.split(f" {SCRIPT}:")[0] for frame in stack
            if f" {SCRIPT}:" in frame or frame.startswith(also)]


def is_in_script(stack):
    return TRUNCATED in stack or "_start" in stack or own(stack)


def assert_chain(stacks, chain, among=is_in_script, also=(), reaching_leaf=0.5):
    """A sample may be in any function of the chain, but then has exactly those before it."""
    def is_right(stack):
        names = own(stack, also)
        return TRUNCATED not in stack and names and names == chain[:len(names)]

    assert_share(stacks, is_right, 0.99, among, minimum=20)
    assert_share(stacks, lambda stack: own(stack, also) == chain, reaching_leaf, among, minimum=20)


def line_of(text):
    return next(number for number, line in enumerate(SCRIPT.read_text().splitlines(), 1)
                if text in line)


def assert_lines():
    """To stock perf, an offset in a function is a line."""
    frames = re.findall(rf"(outer|middle|leaf) {SCRIPT}:\d+:\d+\+(\w+)",
                        run("perf", "script", "-F", "ip,sym,symoff").stdout)
    for name in CHAIN:
        assert_share(collections.Counter(frames),
                     lambda frame: int(frame[1], 16) == line_of(f"// in {name}"), 0.95,
                     among=lambda frame: frame[0] == name)


@tiers(*TIERS)
def test_a_chain_has_its_names_and_lines_in_each_tier(version, tier):
    passive.sample(*node(version, *TIERS[tier]), SCRIPT, "chain", seconds=0.3)
    for stacks in both_views():
        assert_chain(stacks, ROOT + CHAIN, reaching_leaf=0.9)
        assert any(f"leaf {SCRIPT}:{line_of('function leaf')}:14" in stack for stack in stacks)
    assert_lines()
    assert_share(mixprof_stacks("perf.data", "--tiers"),
                 lambda stack: any(frame.startswith("leaf ") and frame.endswith(
                     f"[{tier.replace('inlined', 'turbofan')}]") for frame in stack), 0.5)


@tiers("baseline", "turbofan")
def test_prologues_and_frameless_builtins_keep_their_callers(version, tier):
    passive.sample(*node(version, *TIERS[tier]), SCRIPT, "calls", seconds=0.4, flags=("-F", 3999))
    assert_chain(perf_stacks(), [*ROOT, "shortOuter", "shortMiddle", "shortLeaf"],
                 reaching_leaf=0.1)


def assert_mixed_stacks(stacks):
    def check(marker, *chain, also=()):
        assert_chain(stacks, [*ROOT, "(anonymous)", *chain], lambda stack: marker in own(stack),
                     also)

    check("viaWasm", "viaWasm", "wasm_outer", "wasm-function[1]", "wasm_leaf",
          also=("wasm_", "wasm-"))
    check("viaC", "viaC", "c_outer", "c_inner", "calledBack", "repeat", *CHAIN, also=("c_",))
    check("viaBuiltin", "repeat", "viaBuiltin", "get 長さ", "each", *CHAIN)
    assert_share(stacks, lambda stack: TRUNCATED not in stack, 0.98)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.sanitized
def test_webassembly_c_and_builtins_are_in_their_places(version):
    passive.sample(*node(version), SCRIPT, "mixed", addon(version), seconds=0.6)
    for stacks in both_views():
        assert_mixed_stacks(stacks)


@pytest.mark.parametrize("version", ENDS)
def test_500_frames_are_whole(version):
    passive.sample(*node(version), SCRIPT, "deep", seconds=0.5)
    assert_chain(perf_stacks(), [*ROOT, "(anonymous)", *["descend"] * 500, "repeat", *CHAIN])


def test_a_stripped_build_in_a_container_names_its_builtins_too():
    prefix = node(VERSIONS[-1])[0].parents[1]
    library = next(prefix.glob("lib/libnode.so.*"))
    run("strip", "-o", "stripped.so", library)
    script = f'mount --bind stripped.so {library} && exec "$@"'
    with attaching.running("unshare", "-mpf", "--kill-child", "--mount-proc", "sh", "-c", script,
                           "-", *node(VERSIONS[-1], *TIERS["interpreted"]), SCRIPT, "mixed",
                           addon(VERSIONS[-1])) as process:
        attaching.attach(attaching.only_child(process), 0.3)
    stacks = mixprof_stacks()
    assert_share(stacks, lambda stack: "Builtins_ArrayMap" in stack, 0.99,
                 among=lambda stack: "each" in own(stack), minimum=20)
    assert_share(stacks, lambda stack: own(stack)[:3] == ROOT, 0.98, among=is_in_script)


def test_a_worker_has_its_own_names():
    passive.sample("node", SCRIPT, "worker", seconds=0.3)
    assert_chain(perf_stacks(), ROOT + CHAIN, among=lambda stack: TRUNCATED in stack or own(stack))


def test_a_perf_map_that_leaves_out_the_hot_code_does_not_hide_it():
    with attaching.running("node", "--perf-basic-prof", "--jitless", SCRIPT, "chain") as process:
        attaching.attach(process.pid, 0.3)
    Path(f"/tmp/perf-{process.pid}.map").unlink()
    assert_chain(mixprof_stacks(), ROOT + CHAIN)


def test_without_bpf_the_stack_copies_serve():
    passive.sample("node", SCRIPT, "chain", seconds=0.3, flags=("--unwind", "copy"))
    assert_chain(perf_stacks(), ROOT + CHAIN)


@pytest.mark.parametrize("version", ENDS)
@pytest.mark.sanitized
def test_code_that_is_made_moved_and_freed_never_has_a_wrong_name(version):
    passive.sample(*node(version, "--expose-gc", "--compact-on-every-full-gc"), SCRIPT, "churn",
                   seconds=1.2)

    def remainders(stack):
        return [re.match(r"[a-z]+_(\d)", frame)[1] for frame in stack
                if frame.startswith(("caller_", "made_"))]

    stacks = mixprof_stacks()
    assert_share(stacks, lambda stack: len(set(remainders(stack))) == 1, 0.999, among=remainders)
    assert_share(stacks, lambda stack: len(remainders(stack)) == 2, 0.5, among=remainders)
    assert_share(stacks, lambda stack: not any(frame.startswith(UNNAMED[:2]) for frame in stack),
                 0.95, among=remainders)


@pytest.mark.parametrize("version", ENDS)
def test_the_typescript_compiler_is_whole_and_named(version):
    passive.sample(*node(version), SCRIPT, "typescript", TYPESCRIPT, seconds=1.5)
    stacks = mixprof_stacks()
    frames = collections.Counter()
    for stack, count in stacks.items():
        for frame in stack:
            frames[frame,] += count
    assert_share(stacks, lambda stack: TRUNCATED not in stack, 0.98)
    assert_share(frames, lambda frame: not frame[0].startswith(UNNAMED), 0.99,
                 among=lambda frame: frame[0].startswith(UNNAMED) or TYPESCRIPT in frame[0])
    assert any(frame.startswith("createSourceFile ") for frame, in frames)


def test_processes_that_live_200_ms_are_named():
    def is_named(stack):
        return not any(frame.startswith(UNNAMED) for frame in stack)

    mixprof("record", "--", "sh", "-c", f"for i in 1 2 3 4; do node {SCRIPT} brief; done")
    assert_share(mixprof_stacks(), is_named, 0.9,
                 among=lambda stack: own(stack) or not is_named(stack))


@pytest.mark.sanitized
def test_junk_in_a_function_spoils_only_its_own_frame():
    version = VERSIONS[-1]
    passive.sample(*node(version, "--single-threaded"), SCRIPT, "junk", addon(version), seconds=0.5)

    def is_right(stack):
        names = [frame.split(" /")[0] for frame in stack if re.search(r"\.js\b|evalmachine", frame)
                 and not frame.split()[1].startswith("node:")]
        return names[:4] == [*ROOT, "(anonymous)"] and all(
            name.startswith("spoiled ") for name in names[4:])

    assert_share(perf_stacks(), is_right, 1, among=lambda stack: "spoil" in stack)


def test_an_unknown_build_gets_one_message_and_no_names():
    program = Path(shutil.copy(shutil.which("node"), "node")).resolve()
    contents = program.read_bytes()
    program.write_bytes(contents.replace(b"v8dbg_CodeKindBaseline\0", b"v8dbg_CodeKindUnknown_\0"))
    log = passive.sample(program, SCRIPT, "chain", seconds=0.2)
    assert log.count("JavaScript functions are not shown") == 1 and "--perf-basic-prof" in log
    assert_share(perf_stacks(), lambda stack: not own(stack) and TRUNCATED not in stack, 0.98)
