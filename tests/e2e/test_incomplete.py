"""What mixprof does when it cannot learn all about a process: lost records, and no descriptors."""

import re

import pytest

from harness import MIXPROF, assert_share, build_native, mixprof, mixprof_stacks, run

RECORD = ("record", "-e", "cpu-clock", "-F", 999)


@pytest.mark.alone
@pytest.mark.parametrize("linger", [0, 600])
def test_a_library_replaced_while_mapping_records_are_lost_gets_no_wrong_name(linger):
    libraries = [build_native("versioned.c", "-shared", "-fPIC", f"-DVERSION={name}")
                 for name in ("first", "second")]
    result = mixprof(*RECORD, "--", build_native("lost_mappings.c"), *libraries, linger)
    assert "the ring of mapping records filled up" in result.stderr
    # The stacks are not whole where the library is unknown, so time tells which one was due.
    names = re.findall(r"^\s*[0-9a-f]+ (first|second)_", mixprof("script").stdout, re.M)
    assert names == sorted(names)
    stacks = mixprof_stacks()
    for caller, wrong in (("call_first", "second_"), ("call_second", "first_")):
        assert not [s for s in stacks if caller in s and any(f.startswith(wrong) for f in s)]
    first = sum(n for stack, n in stacks.items() if any(f.startswith("first_") for f in stack))
    second = sum(n for stack, n in stacks.items() if any(f.startswith("second_") for f in stack))
    # By the workload's own clock, the first library runs for 400 ms.
    assert 250 <= first <= 450
    assert second >= linger / 3


@pytest.mark.parametrize("limit", [16, 20, 24, 28, 32, 48])
def test_a_low_limit_on_open_files_works_or_is_named(limit):
    result = run("prlimit", f"--nofile={limit}", MIXPROF, *RECORD, "--",
                 build_native("versioned.c"), 600_000_000, input="", check=False)
    if "ulimit -n" not in result.stderr:
        assert result.returncode == 0, result.stderr
        assert_share(mixprof_stacks(), lambda stack: stack[0] == "_start", 0.95)
    assert "is missing" not in result.stderr


def test_the_command_keeps_its_own_limit_on_open_files():
    result = run("prlimit", "--nofile=20:4096", MIXPROF, *RECORD, "--", "sh", "-c", "ulimit -n")
    assert result.stdout == "20\n"
