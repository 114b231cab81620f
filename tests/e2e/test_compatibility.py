"""What the first release offered: its mixprof.h, its commands and its flags."""

import collections
import gzip
import re
from pathlib import Path

import pytest

from harness import BUILD, FIXTURES, assert_share, build_native, mixprof, run

API = FIXTURES / "api-1"


@pytest.fixture
def old_program():
    run("gcc", "-Wall", "-Werror", API / "user.c", BUILD / "libmixprof.so.1",
        f"-Wl,-rpath,{BUILD}", "-o", "user")
    return "./user"


def test_a_program_on_the_first_header_reads_what_it_read_then(old_program):
    expected = gzip.decompress((API / "recording-v1-mono.txt.gz").read_bytes()).decode()
    found = run(old_program, "read", FIXTURES / "recording-v1-mono.data").stdout
    assert found.splitlines() == expected.splitlines()
    assert "No such file" in run(old_program, "read", "missing", check=False).stderr


def test_a_program_on_the_first_header_samples_a_command(old_program):
    *lines, totals = run(old_program, "run", "sh", "-c", '"$0" burn 0.4 >&2; sleep 0.1; exit 3',
                         build_native("sampled.c")).stdout.splitlines()
    assert re.fullmatch(rf"samples {len(lines)} lost 0 .* status 3", totals)
    samples = [line.split("\t") for line in lines]
    assert {fields[0] for fields in samples} == {"cpu-clock", "offcpu-time"}
    stacks = collections.Counter(
        tuple(frame.rpartition("|")[2] for frame in fields[:9:-1]) for fields in samples
        if fields[:2] == ["cpu-clock", "2000000"] and fields[6] == "sampled")
    assert_share(stacks, lambda stack: stack[0] == "_start" and "main" in stack, 0.95)


def first_flags():
    flags = collections.defaultdict(list)
    for command, rest in re.findall(r"(?m)^(\w+): (.*)", (FIXTURES / "flags-1.txt").read_text()):
        flags[command] += rest.split(" | ")
    return flags


@pytest.mark.parametrize("command", "agent diff doctor env list record report script symbols top"
                         .split())
def test_every_flag_of_the_first_release_is_accepted(command):
    assert f"\n  {command} " in mixprof("--help").stdout
    Path("some.file").touch()
    refused = {}
    for flag in first_flags()[command]:
        # A flag that takes --help for its value then meets the last word, so nothing ever starts.
        result = mixprof(command, *flag.split(), "--help", "--no-such-flag", check=False)
        if result.returncode or not result.stdout.startswith(f"usage: mixprof {command}"):
            refused[flag] = result.stderr
    assert first_flags()[command] and not refused
