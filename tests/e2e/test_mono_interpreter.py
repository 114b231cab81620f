"""Mono's interpreter, started before mixprof and read from its memory."""

import collections
import re

import pytest

import installed
import passive
from harness import (LATER_HALF, TRUNCATED, assert_share, build_mono, mixprof_stacks, perf_samples,
                     run)
from known_stacks import assert_known_stacks, program_method
from mono_files import large_source

every_mono = pytest.mark.parametrize("version", ["6.8", "6.12"])
FAST = ("-F", "3999")
CHAIN = ["Program.Main", "Program.Repeat", "Program.Dispatch", "Plain.Run", "Plain.Outer",
         "Plain.Inner", "Work.Spin"]
BETWEEN = {
    ("Delegates.Run", "Delegates.Target"): r"\(wrapper delegate-invoke\) [^;]*",
    ("Callbacks.Run", "Callbacks.Compare"):
        r"\(wrapper managed-to-native\) Known\.Callbacks:qsort [^;]*;([^;]*(sort|libc)[^;]*;)+"
        r".*\(wrapper native-to-managed\) Known\.Callbacks:Compare [^;]*",
    ("Corlib.Run", "Corlib.Compare"): r"(System\.Array:BinarySearch \([^;]*;?){2}",
}


def methods(stack):
    return [name for name in map(program_method, stack) if name]


def interpreter(version):
    return "mono" if version == "6.8" else installed.mono_612(), "--interpreter"


def known_stacks(version, *scenarios):
    return *interpreter(version), build_mono("KnownStacks.cs"), 1000, *scenarios


@every_mono
def test_known_stacks_have_c_frames_in_their_places(version):
    passive.sample(*known_stacks(version), seconds=1.5, flags=FAST)
    stacks = mixprof_stacks()
    if version == "6.12":
        # Its frames are in no stack copy, so each scenario's first samples may be cut.
        assert_known_stacks(mixprof_stacks("perf.data", *LATER_HALF), BETWEEN, 0.99)
        stacks = collections.Counter(stack for stack in stacks.elements() if TRUNCATED not in stack)
    assert_known_stacks(stacks, BETWEEN, 0.99)


@every_mono
def test_a_stripped_build_is_read(version):
    mono, *arguments = known_stacks(version, "plain")
    path = run("sh", "-c", 'realpath "$(command -v "$0")"', mono).stdout.strip()
    run("objcopy", "--strip-all", "-R", ".gnu_debuglink", "-R", ".note.gnu.build-id", path, "bare")
    passive.sample("unshare", "-m", "sh", "-c", 'mount --bind bare "$0" && exec "$0" "$@"', path,
                   *arguments, seconds=0.5, flags=FAST)
    stacks = passive.managed_stacks()
    # The first samples are stack copies, which do not hold the frames of 6.12.
    assert_share(stacks, lambda stack: methods(stack) == CHAIN, 0.9)
    assert_share(stacks, lambda stack: methods(stack) == CHAIN[:len(methods(stack))], 1)


def test_without_bpf_6_8_is_read_from_stack_copies():
    passive.sample(*known_stacks("6.8", "plain", "callbacks"), seconds=0.5,
                   flags=("--unwind", "copy"))
    assert_known_stacks(mixprof_stacks(), BETWEEN, 0.99, ("Plain", "Callbacks"))


@pytest.mark.sanitized
@every_mono
def test_the_compiler_is_whole_and_named(version):
    passive.sample("sh", "-c", 'echo ready; exec "$@"', "-", *interpreter(version),
                   "/usr/lib/mono/4.5/mcs.exe", "-target:library", large_source(3000), seconds=1.5,
                   flags=FAST)
    stacks = collections.Counter(sample.stack for sample in perf_samples())
    assert_share(stacks, lambda stack: TRUNCATED not in stack, 0.98)
    assert_share(stacks, lambda stack: any(re.match(r"Mono\.CSharp\.Driver:Main", name)
                                           for name in stack), 0.8)
    frames = collections.Counter(
        (name,) for stack in passive.managed_stacks().elements() for name in stack)
    assert_share(frames, lambda frame: frame != ("[unknown]",), 0.99)
