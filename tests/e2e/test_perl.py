"""Perl's subs, read from the memory of a process that is already running."""

import re
import shutil
from pathlib import Path

import pytest

import installed
import passive
from agents import Cgroup
from attaching import attach
from harness import WORKLOADS, assert_share, mixprof_stacks, run, wait_until

SCRIPT = WORKLOADS / "known_stacks.pl"
VERSIONS = [*installed.versions("perl"), "debian"]
CHAIN = ("main::chain", "Chain::outer", "Chain::middle", "main::spin")


def perl(version):
    return "/usr/bin/perl" if version == "debian" else installed.program(version, "perl")


@pytest.mark.parametrize("version", VERSIONS)
def test_stacks_are_whole_with_c_frames_in_their_places(version):
    passive.sample(perl(version), SCRIPT, "chain", "callback", "deep", seconds=0.6)
    stacks = passive.managed_stacks(also=("perl_run", "Perl_mg_get", "Perl_sortsv_flags"))
    right = {("perl_run", "(main)", *frames) for frames in (
        CHAIN,
        ("main::callback", "main::matches", "Perl_mg_get", "Tied::FETCH", "Perl_sortsv_flags",
         "main::compare", "main::spin"),
        ("main::deep", *("main::descend",) * 500, "main::spin"))}
    assert right <= set(stacks)
    assert_share(stacks, right.__contains__, 0.99, lambda stack: "main::spin" in stack)
    assert_share(stacks, lambda stack: stack[:2] == ("perl_run", "(main)"), 0.99)
    assert_share(mixprof_stacks(), lambda stack: "Perl_runops_standard" not in stack, 0.99)


def test_frames_have_their_lines():
    passive.sample(perl("debian"), SCRIPT, "chain", seconds=0.3)
    passive.assert_lines(SCRIPT, "# spin", "# middle")


@pytest.mark.parametrize("case, callers",
                         [("threaded", ()), ("forked", ("(main)", "main::forked"))])
def test_threads_and_forked_workers_have_their_own_stacks(case, callers):
    with Cgroup() as cgroup:
        process = cgroup.start(perl("debian"), SCRIPT, case, is_announced=True)
        attach(process.pid, 0.2, "-G", cgroup.name)
        process.kill()
        wait_until(lambda: not (cgroup.path / "cgroup.procs").read_text())
    stacks = passive.managed_stacks()
    assert_share(stacks, lambda stack: stack == (*callers, "main::worker", *CHAIN), 0.99,
                 lambda stack: "main::spin" in stack)
    assert_share(stacks, lambda stack: "main::spin" in stack, 0.8)


@pytest.mark.parametrize("version", VERSIONS[:2])
def test_a_sub_is_not_taken_for_an_earlier_one_at_its_address(version):
    passive.sample(perl(version), SCRIPT, "churn", seconds=0.7)

    def is_right(stack):
        return re.fullmatch(r".*;main::(odd|even);main::made;\(eval\);(\1\d+)::\2;main::spin",
                            ";".join(stack))

    stacks = passive.managed_stacks()
    assert_share(stacks, is_right, 0.999,
                 lambda stack: "main::spin" in stack and "[unknown]" not in stack)
    assert_share(stacks, lambda stack: "[unknown]" not in stack, 0.95)


def test_perltidy_is_whole_and_named():
    source = "/usr/share/perl5/Perl/Tidy/Formatter.pm"
    passive.sample("sh", "-c", f"echo ready; exec perltidy -st {source} >/dev/null", seconds=1.5)
    passive.assert_whole_and_named("Perl::Tidy::perltidy")


def test_an_unknown_version_gets_one_message_and_no_names():
    program = Path(shutil.copy(perl("debian"), "perl"))
    # Read-only data is linked at its offset in the file.
    offset = int(re.search(r"(\w+) R PL_version", run("nm", "-D", program).stdout)[1], 16)
    with program.open("r+b") as file:
        file.seek(offset)
        file.write(bytes([98]))
    log = passive.sample("./perl", SCRIPT, "chain", seconds=0.3)
    assert log.count("not a known build of Perl") == 1
    assert_share(passive.managed_stacks(), lambda stack: not stack, 1)


def test_a_name_with_a_huge_length_is_left_out():
    passive.sample(perl("debian"), SCRIPT, "damaged", seconds=0.3)
    assert_share(passive.managed_stacks(), lambda stack: stack == (
        "(main)", "main::damaged", "[unknown]", "main::stuck"), 0.95)
