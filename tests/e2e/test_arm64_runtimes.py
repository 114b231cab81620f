"""Java and Node on arm64, in an emulated guest. Only a thorough run has time for it."""

import shutil

import pytest

import test_java
import test_node
from harness import TRUNCATED, assert_share, mixprof_stacks
from machines import run_steps

pytestmark = [pytest.mark.thorough, pytest.mark.guest]
JAVA_MODES = ("interpreted", "c2", "inlined")
NODE_TIERS = ("interpreted", "baseline", "turbofan", "inlined")


def while_running(*command):
    return f"""{" ".join(command)} | {{
        read -r ready; pid=$(pidof {command[0].rpartition("/")[2]})
        record -e cycles:u -F 999 -p $pid --duration 0.4; kill -9 $pid; }}"""


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arm64")
    shutil.copytree(test_java.classes(), folder / "classes")
    shutil.copy(test_node.SCRIPT, folder)
    steps = {"set_up": "echo 0 >/proc/sys/kernel/perf_cpu_time_max_percent"}
    for mode in JAVA_MODES:
        steps[f"java_{mode}"] = while_running(
            "/usr/lib/jvm/java-17-openjdk-arm64/bin/java", "-XX:-UsePerfData", "-Xmx64m",
            *test_java.MODES[mode], "-cp classes JavaStacks chain")
    for tier in NODE_TIERS:
        steps[f"node_{tier}"] = while_running(
            "node", *(flag for flag in test_node.TIERS[tier] if flag != "--no-maglev"),
            test_node.SCRIPT.name, "chain")
    return run_steps(folder, steps, "arm64", VM_PACKAGES="openjdk-17-jre-headless nodejs",
                     VM_ICOUNT="shift=1,sleep=off")


def assert_chain(step, own_frames, chain):
    stacks = mixprof_stacks(step.data)
    assert_share(stacks, lambda stack: TRUNCATED not in stack and
                 own_frames(stack) == chain[:len(own_frames(stack))], 0.95)
    assert_share(stacks, lambda stack: own_frames(stack) == chain, 0.95, among=own_frames)


@pytest.mark.parametrize("mode", JAVA_MODES)
def test_a_java_chain_is_right(guest, mode):
    assert_chain(guest[f"java_{mode}"], test_java.own_frames, test_java.CHAIN)


@pytest.mark.parametrize("tier", NODE_TIERS)
def test_a_node_chain_is_right(guest, tier):
    assert_chain(guest[f"node_{tier}"],
                 lambda stack: [frame.split()[0] for frame in stack
                                if test_node.SCRIPT.name in frame],
                 test_node.ROOT + test_node.CHAIN)
