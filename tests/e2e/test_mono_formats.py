"""The files of Mono's own tools: .mlpd against mprof-report, and AOT profiles against Mono."""

import collections
import gzip
import json
import random
import re
import shutil
import struct
from pathlib import Path

import pytest

from harness import TRUNCATED, build_mono, mixprof, mixprof_stacks, run, summary
from known_stacks import SCENARIOS
from mono_files import MCS, hook_environment, large_source, mono_command, only, read_events

SPIN = "Known.Work:Spin (int)"
EVERYTHING = ("alloc,calls,calldepth=4,exception,monitor,gc,gcmove,gcroot,gchandle,finalization,"
              "counter,jit,heapshot=2gc")


def write_log(options, *program, version="6.8"):
    """The log profiler listens on every interface, so it gets a network of its own."""
    return run("unshare", "-n", *mono_command(version),
               f"--profile=log:{options},output=log.mlpd", *program)


def mprof_counts(path):
    text = run("mprof-report", "--verbose", "--reports=sample", path).stdout
    counts = collections.Counter()
    for hits, name in re.findall(r"^\t *(\d+) +[\d.]+ (.*)$", text, re.M):
        counts[re.sub(r" +in \S+$", "", name).strip()] += int(hits)
    return counts


def leaf_counts(path, *flags, weight="samples"):
    counts = collections.Counter()
    for stack, count in mixprof_stacks(path, *flags, weight=weight).items():
        counts[stack[-1]] += count
    return counts


def named(counts):
    return {name: count for name, count in counts.items() if "+0x" not in name}


def sample_count(path):
    return summary(path)["events"][0]["samples"]


@pytest.mark.parametrize("version, options, program", [
    ("6.8", "sample=1000", ("KnownStacks.cs", "1")),
    ("6.12", "sample=1000,zip", ("KnownStacks.cs", "1")),
    ("6.8", f"sample=1000,{EVERYTHING}", ("KnownStacks.cs", "0.3", "plain", "exceptions"))])
def test_a_log_has_the_counts_of_mprof_report(version, options, program):
    write_log(options, build_mono(program[0]), *program[1:], version=version)
    result = mixprof("report", "-i", "log.mlpd")
    assert "offset" not in result.stderr and "idle threads" in result.stderr
    assert named(leaf_counts("log.mlpd")) == mprof_counts("log.mlpd")
    assert any(stack[-3:] == ("Known.Plain:Outer (int)", "Known.Plain:Inner (int)", SPIN)
               for stack in mixprof_stacks("log.mlpd"))


def test_a_log_of_the_compiler_has_the_counts_of_mprof_report():
    write_log("sample=2000", MCS, "-target:library", large_source(100))
    assert named(leaf_counts("log.mlpd")) == mprof_counts("log.mlpd")


def test_a_logs_collections_and_loads_are_the_runtimes_own():
    output = write_log("gc", build_mono("RuntimeEvents.cs")).stdout
    result = mixprof("report", "-i", "log.mlpd")
    runtime = summary("log.mlpd")["runtime"]
    young, old = map(int, output.split()[-2:])

    assert "offset" not in result.stderr and "has no samples" in result.stderr
    # Shutting down collects too.
    assert runtime["gc"]["generations"][0] == young and runtime["gc"]["generations"][1] >= old
    assert runtime["counts"]["domain_load"] == 2


def test_a_cut_or_damaged_log_gives_what_is_whole():
    write_log("sample=1000,gc", build_mono("KnownStacks.cs"), "0.4")
    data, total = Path("log.mlpd").read_bytes(), sample_count("log.mlpd")
    buffers = [match.start() for match in re.finditer(b"\1LPM", data)]
    choices = random.Random(1)
    cuts = {*range(4, buffers[0] + 60, 9), *choices.sample(range(len(data)), 30), len(data) - 1}
    counts = []
    for cut in sorted(cuts - set(buffers[1:])):
        Path("cut.mlpd").write_bytes(data[:cut])
        result = mixprof("report", "-i", "cut.mlpd", "--format", "json", check=False)
        assert re.search(r"cut off (or damaged )?at offset \d+", result.stderr), cut
        assert result.returncode == (cut < buffers[0])
        if result.stdout:
            counts.append(sum(event["samples"] for event in json.loads(result.stdout)["events"]
                              if event["kind"] != "exception"))
    assert counts == sorted(counts) and total - 1 <= counts[-1] <= total

    packed = gzip.compress(data)
    Path("cut.gz").write_bytes(packed[:-len(packed) // 10])
    assert "cut off at offset" in mixprof("report", "-i", "cut.gz").stderr
    for _ in range(20):
        damaged = bytearray(data)
        for place in choices.sample(range(buffers[0], len(data)), 30):
            damaged[place] = choices.randrange(256)
        mixprof("report", "-i", "-", input=bytes(damaged), text=False)
    Path("old.mlpd").write_bytes(data[:6] + b"\x0b" + data[7:])
    assert "data version 11" in mixprof("report", "-i", "old.mlpd", check=False).stderr


def test_mprof_report_reads_our_log():
    scenarios = [name.lower() for name in SCENARIOS]
    mixprof("record", "-e", "cpu-clock", "--", "mono", build_mono("KnownStacks.cs"), "0.7",
            *scenarios)
    mixprof("report", "-o", "ours.mlpd")
    text = run("mprof-report", "ours.mlpd").stdout
    pauses = summary()["runtime"]["gc"]["generations"]

    assert mprof_counts("ours.mlpd") == leaf_counts("perf.data")
    assert "Sample type: cycles" in text and "unknown method" not in text
    assert re.search(r"Unresolved hits: +0 ", text) and f"Gen0 collections: {pauses[0]}," in text
    assert "unknown method" not in run("mprof-report", "--debug", "ours.mlpd").stdout
    assert mixprof_stacks("ours.mlpd") == mixprof_stacks("perf.data")

    mixprof("report", "--max-stack", "2", "-o", "cut.mlpd")
    assert summary("cut.mlpd")["truncated"] == sum(
        count for stack, count in mixprof_stacks("perf.data", "--max-stack", "2").items()
        if stack[0] == TRUNCATED) > 0


def test_our_log_follows_the_periods():
    mixprof("record", "-e", "page-faults", "-F", "999", "--", "mono",
            build_mono("RuntimeEvents.cs"))
    result = mixprof("report", "-o", "periods.mlpd")
    mixprof("report", "--weight", "samples", "-o", "samples.mlpd")
    periods, hits = leaf_counts("perf.data", weight="period"), mprof_counts("periods.mlpd")
    scale = sample_count("perf.data") / sum(periods.values())
    samples = leaf_counts("perf.data")

    assert "no sample type for page-faults" in result.stderr
    assert mprof_counts("samples.mlpd") == samples and sum(hits.values()) == sum(samples.values())
    # Each stack's share is rounded by less than one sample.
    assert all(abs(hits[name] - period * scale) < samples[name] + 0.01
               for name, period in periods.items())
    assert hits != samples


def read_aot_profile(path):
    """Its methods, as "Namespace.Class<Arguments>:Method<Arguments>"."""
    data, offset, records, methods = Path(path).read_bytes(), 14, {-1: ""}, []
    assert data[:offset] == b"AOTPROFILE\0\0\1\0"

    def number(form="<i"):
        nonlocal offset
        offset += struct.calcsize(form)
        return struct.unpack_from(form, data, offset - struct.calcsize(form))[0]

    def text():
        return number(f"{number()}s").decode()

    while kind := number("B"):
        key = number()
        assert key not in records
        if kind == 1:
            records[key], _ = text(), text()
        elif kind == 2:
            _, _, arguments = number("B"), records[number()], records[number()]
            records[key] = text() + arguments
        elif kind == 3:
            records[key] = f"<{','.join([records[number()] for _ in range(number())])}>"
        else:
            owner, arguments, _, name, _ = (records[number()], records[number()], number(), text(),
                                            text())
            records[key] = f"{owner}:{name}{arguments}"
            methods.append(records[key])
    assert offset + 4 == len(data)
    return methods


def compiled_by(*command):
    run(*command, env=hook_environment())
    events = read_events(only("mixprof-*.events"))[1]
    for path in only("mixprof-*.events"), only("jit-*.dump"):
        path.unlink()
    return [event.name for event in events if event.kind == "jit"]


def test_an_aot_profile_spares_the_compiler_most_of_its_jit():
    # Under another name, the system's AOT image of it is not found.
    compiler = shutil.copy(MCS, "compiler.exe")
    for name in "mscorlib.dll", "System.dll", "System.Core.dll", "System.Xml.dll":
        Path(name).symlink_to(MCS.parent / name)
    command = ["mono", compiler, "-target:library", large_source(30)]
    mixprof("record", "--", *command)
    mixprof("report", "-o", "mcs.aotprofile")

    def count_own():
        return sum(name.startswith(("Mono.CSharp.", "IKVM.", "Mono.CompilerServices."))
                   for name in compiled_by(*command))

    before = count_own()
    added = run("mono", "--aot=profile=mcs.aotprofile,profile-only", compiler).stdout
    after = count_own()
    print(f"{before} methods compiled without the image, {after} with it")
    assert int(re.search(r"Added (\d+) methods", added)[1]) > before * 0.8
    assert before > 1000 and after <= before * 0.2


@pytest.mark.parametrize("version", ["6.8", "6.12"])
def test_mono_finds_the_generic_instances_of_an_aot_profile(version):
    program = shutil.copy(build_mono("RuntimeEvents.cs"), ".")
    mixprof("record", "--", *mono_command(version), program)
    mixprof("report", "--format", "aotprofile", "-o", "profile")
    output = run(*mono_command(version), "--aot=profile=profile,asmonly", program).stdout

    assert {"Shop.Cart/Line`1<System.Int32>:Price<System.Double>",
            "Shop.Cart/Line`1<Shop.Coin>:Price<Shop.Coin>"} <= set(read_aot_profile("profile"))
    # Mono resolves only the instances over the types of the assembly that it is compiling.
    assert "Added 1 methods" in output


def test_an_aot_profile_can_be_the_first_or_the_hottest_methods():
    mixprof("record", "--", "mono", build_mono("KnownStacks.cs"), "1", "plain")

    def methods(*flags):
        mixprof("report", "-o", "chosen.aotprofile", *flags)
        return read_aot_profile("chosen.aotprofile")

    everything, first = methods(), methods("--first", "0.001")
    assert {"Known.Work:Spin", "Known.Plain:Run", "Known.Program:Main"} <= set(everything)
    assert 0 < len(first) < len(everything) and first == everything[:len(first)]
    assert methods("--first", "1h") == everything
    assert methods("--cover", "15") == ["Known.Work:Spin"]
    assert "Known.Work:Spin" in methods("--cover", "100") != everything


def test_an_aot_profile_needs_the_hook_and_its_own_flags():
    mixprof("record", "--", "true")
    result = mixprof("report", "-o", "none.aotprofile", check=False)
    assert result.returncode == 1 and "no methods from the Mono hook" in result.stderr
    assert not Path("none.aotprofile").exists()
    for flags in ["--cover", "50"], ["--format", "aotprofile", "--cover", "0"]:
        assert mixprof("report", *flags, check=False).returncode == 2
