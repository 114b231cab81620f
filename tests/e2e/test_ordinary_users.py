"""Recording without root on this host. test_guests.py has the cases that change a setting."""

import pytest

from conditions import needs
from harness import mixprof_stacks
from machines import CAPABILITIES, assert_mono_stacks, kernel_share, mono_command, run_steps


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    needs("perf_event_paranoid below 3")
    return run_steps(tmp_path_factory.mktemp("host"), {
        "user": f"record_with -all {mono_command(2)}",
        "file_capabilities": f"""mkdir -m 700 $SCRATCH/own && cp $bin/mixprof $SCRATCH/own
            chown -R 65534 $SCRATCH/own
            setcap {",".join("cap_" + name for name in CAPABILITIES)}=ep $SCRATCH/own/mixprof
            beside mono $bin/KnownStacks.exe 1000
            PATH=$SCRATCH/own:$PATH record_with -all -p $! sh -c \\
                "until [ \\$(cut -d' ' -f14 /proc/$!/stat) -gt 200 ]; do sleep 0.1; done" """,
    })


def test_an_ordinary_user_gets_mono_stacks(host):
    assert_mono_stacks(host["user"].data)


def test_file_capabilities_reach_another_users_mono(host):
    assert_mono_stacks(host["file_capabilities"].data)
    assert kernel_share(host["file_capabilities"]) > 0


@pytest.mark.needs("kptr_restrict below 2")
def test_file_capabilities_give_the_kernels_names(host):
    assert any("ksys_read" in stack for stack in mixprof_stacks(host["file_capabilities"].data))
