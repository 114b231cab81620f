"""Takes and reads heap snapshots, and compares them with the truth and with other tools."""

import collections
import gzip
import json
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path
from struct import pack
from xml.etree import ElementTree

import pytest

import dotnet_tools
import installed
from attaching import running, session_threads
from harness import (MIXPROF, background, build_mono, build_native, mixprof, parse_folded,
                     public_sample, run, wait_until)
from mono_files import hook_environment
from nettrace_files import utf16, version_4
from test_calls import MANAGED, attached, managed, step


def heap(*flags, status=0):
    result = mixprof("heap", "--format", "json", *flags, check=False)
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout)


def amounts(snapshot):
    return {row["name"]: (row["objects"], row["bytes"]) for row in snapshot["types"]}


def holding(runtime, count=100000):
    return running(*managed(runtime), "hold", "wait", count,
                   env=dict(hook_environment(), TMPDIR=os.getcwd()))


def assert_ends_normally(process):
    assert process.communicate("\n\n", timeout=60)[0] == "done\n" and process.returncode == 0


@pytest.mark.sanitized
@pytest.mark.parametrize("runtime", MANAGED)
def test_a_snapshot_has_the_exact_count_and_the_fields_that_hold_them(runtime):
    with holding(runtime) as process:
        log = mixprof("heap", "-p", process.pid, "-o", "a.gcdump").stderr
        again = heap("-p", process.pid, "--paths", "Kept")
        assert_ends_normally(process)
    assert re.search(r"pauses it.*\n.*it was paused for [\d.]+ m?s\n", log)
    saved = heap("-i", "a.gcdump")
    for snapshot in saved, again:
        assert snapshot["is_whole"] and snapshot["types"][0] == {
            "name": "Shop.Kept", "objects": 100000, "bytes": 3200000, "retained_bytes": 3200000}
    assert {re.sub(r".*[ .]", "", path["steps"][-1]): path["objects"]
            for path in again["paths"]} == {"chain]": 50000, "catalog]": 50000}
    stacks = parse_folded(mixprof("heap", "a.gcdump", "--format", "folded").stdout)
    assert sum(stacks.values()) == saved["bytes"]
    assert sum(size for stack, size in stacks.items()
               if stack[-2:-1] and stack[-2].endswith("chain]")
               and stack[-1] == "Shop.Kept") == 1600000
    assert not list(Path().glob("*.heap"))


def test_a_services_leak_is_the_first_row_and_ends_at_its_field():
    service = installed.build_dotnet("LeakyService.cs", 10, framework="Microsoft.AspNetCore.App")
    with running(*service, env=dict(os.environ, TMPDIR=os.getcwd())) as process:
        step(process)
        mixprof("heap", "-p", process.pid, "-o", "before.gcdump")
        step(process)
        text = mixprof("heap", "-p", process.pid, "-o", "after.gcdump", "--diff", "before.gcdump")
    assert re.match(r" +\+3,000 +\+421.88 KiB +\S+ KiB +6,000  Session$",
                    text.stdout.splitlines()[4])
    first = heap("after.gcdump", "--diff", "before.gcdump")["types"][0]
    assert (first["name"], first["objects_change"]) == ("Session", 3000)
    paths = mixprof("heap", "after.gcdump", "--paths", "Session").stdout
    assert paths.endswith("held by [static var everOpened]\n") and "\n6,000 Session" in paths
    mixprof("heap", "after.gcdump", "--diff", "before.gcdump", "-o", "growth.html")
    assert "everOpened" in Path("growth.html").read_text()


@pytest.mark.sanitized
def test_monos_heap_shots_have_the_figures_of_mprof_report():
    run("mono", "--profile=log:heapshot,output=log.mlpd", build_mono("Memory.cs"), "hold",
        "wait", 100000, stdin=subprocess.DEVNULL)
    shots = run("mprof-report", "--reports=heapshot", "--verbose", "log.mlpd").stdout
    shots = shots.split("Heap shot ")[2:]
    for number, shot in enumerate(shots, 1):
        snapshot = heap("log.mlpd", "--snapshot", number)
        assert f"size: {snapshot['bytes']}, object count: {snapshot['objects']}," in shot
        size, count = re.search(r"(\d+) +(\d+) +\d+ Shop.Kept(?: \(|\n)", shot).groups()
        assert amounts(snapshot)["Shop.Kept"] == (int(count), int(size))
    last = heap("log.mlpd", "--paths", "Shop.Kept")
    assert amounts(last)["Shop.Kept"][0] == 100000 and last["types"] == snapshot["types"]
    assert {path["steps"][-1] for path in last["paths"]} == {"[static var Shop.Memory]"}
    data = Path("log.mlpd").read_bytes()
    Path("cut.mlpd").write_bytes(data[:len(data) * 3 // 4])
    assert "cut off" in heap("cut.mlpd", status=1)["incomplete"]


@pytest.mark.sanitized
def test_perfviews_file_is_as_its_baseline_says():
    text = gzip.decompress(public_sample("gcdump/perfview-test1.baseline.xml.gz").read_bytes())
    graph = ElementTree.fromstring(text).find("MemoryGraph")
    expected = collections.defaultdict(lambda: (0, 0))
    for node in graph.iter("Node"):
        if node.get("Address") != "0x0":
            count, size = expected[node.get("Type")]
            expected[node.get("Type")] = count + 1, size + int(node.get("Size"))
    snapshot = heap(public_sample("gcdump/perfview-test1.gcdump"))
    assert amounts(snapshot) == expected
    assert (snapshot["objects"] + snapshot["roots"], snapshot["bytes"]) == (
        int(graph.get("NumNodes")), int(graph.get("TotalSize"))) == (6482, 1009270)


@pytest.mark.sanitized
@pytest.mark.parametrize("name, size", [("perfview-test1.gcdump", 1009270),
                                        ("perfview-test2.gcdump.gz", 4147128),
                                        ("sample-monovm.gcdump", 1309128)])
def test_a_public_file_survives_being_written_and_read(name, size):
    snapshot = heap("-i", public_sample(f"gcdump/{name}"), "-o", "copy.gcdump")
    assert snapshot["bytes"] == size == sum(row["bytes"] for row in snapshot["types"])
    assert heap("copy.gcdump") == snapshot


def test_dotnet_gcdump_and_mixprof_agree():
    tool = dotnet_tools.path("dotnet-gcdump")

    def report(path):
        text = run(tool, "report", path).stdout.replace(",", "")
        assert re.search(r" 32 +100000  Shop.Kept\s", text)
        return [int(number) for number in re.findall(r"(\d+)  GC Heap", text)]

    with running(*managed("dotnet10"), "hold", "wait", 100000) as process:
        # The first session with the runtime makes it allocate for its events.
        for _ in range(3):
            ours = heap("-p", process.pid, "-o", "ours.gcdump")
        run(tool, "collect", "-p", process.pid, "-o", "theirs.gcdump")
        assert_ends_normally(process)
    assert report("ours.gcdump") == [ours["bytes"], ours["objects"] + ours["roots"]]
    theirs = heap("theirs.gcdump")
    assert report("theirs.gcdump") == [theirs["bytes"], theirs["objects"] + theirs["roots"]]
    assert theirs["bytes"] == pytest.approx(ours["bytes"], rel=0.001)
    assert theirs["objects"] == pytest.approx(ours["objects"], rel=0.001)


def test_dropped_events_are_told_of_wherever_the_snapshot_goes():
    with holding("dotnet10") as process:
        result = mixprof("heap", "-p", process.pid, "--buffer", "1M", "-o", "a.gcdump", check=False)
        assert_ends_normally(process)
    assert result.returncode == 1 and "larger --buffer" in result.stderr
    assert "This snapshot is incomplete: the runtime dropped" in result.stdout
    snapshot = heap("a.gcdump", "-o", "b.gcdump", status=1)
    assert not snapshot["is_whole"] and "dropped" in snapshot["incomplete"]
    assert heap("b.gcdump", status=1) == snapshot


@pytest.mark.sanitized
def test_a_cut_or_damaged_gcdump_is_refused():
    with holding("mono6.8", 1000) as process:
        mixprof("heap", "-p", process.pid, "-o", "a.gcdump")
    data = Path("a.gcdump").read_bytes()
    total = data.index(b"MemoryGraph") + 12
    for bad in (*(data[:size] for size in (40, 200, len(data) // 2, len(data) - 60, len(data) - 1)),
                data[:total] + b"\1" + data[total + 1:],
                data[:total + 8] + b"\x7f" * 4 + data[total + 12:]):
        Path("bad.gcdump").write_bytes(bad)
        result = mixprof("heap", "bad.gcdump", check=False)
        assert (result.returncode, result.stdout) == (1, "") and "damaged" in result.stderr


def mono_provider_events():
    def event(number, payload=b""):
        return "Microsoft-DotNETRuntimeMonoProfiler", number, payload

    def heap_object(address, vtable, size, *targets):
        return event(53, pack("<QQQBI", address, vtable, size, 1, len(targets)) +
                     b"".join(pack("<IQ", 8, target) for target in targets))

    return [
        event(48, pack("<QQBQ", 0x900, 16, 3, 1) + utf16("Class Static Variables")), event(51),
        event(50, pack("<IQQ", 1, 0x100, 0x908)),
        heap_object(0x100, 1, 40, 0x200), heap_object(0x100, 1, 0, 0x300, 0),
        heap_object(0x200, 2, 24), heap_object(0x300, 2, 24), heap_object(0x400, 2, 24),
        *(event(63, pack("<QQQ", vtable, 0, 0) + utf16(name))
          for vtable, name in ((1, "Shop.Cart"), (2, "Shop.Ware\U0001F6D2<b>\n"))), event(52)]


@pytest.mark.sanitized
def test_the_events_of_monos_provider_make_a_snapshot():
    Path("a.nettrace").write_bytes(version_4(mono_provider_events()))
    ware = "Shop.Ware\U0001F6D2<b>\n"
    snapshot = heap("a.nettrace", "--paths", ware, "-o", "a.gcdump")
    assert snapshot["types"] == heap("a.gcdump")["types"] == [
        {"name": ware, "objects": 3, "bytes": 72, "retained_bytes": 72},
        {"name": "Shop.Cart", "objects": 1, "bytes": 40, "retained_bytes": 88}]
    assert (snapshot["unrooted_objects"], snapshot["paths"]) == (1, [
        {"objects": 2, "bytes": 48, "steps": [ware, "Shop.Cart", "[static var Shop.Cart]"]}])
    Path("a.nettrace").write_bytes(version_4(mono_provider_events()[:-1]))
    assert not heap("a.nettrace", status=1)["is_whole"]


@pytest.mark.sanitized
def test_the_heap_events_of_a_trace_make_snapshots():
    def event(number, payload):
        return "Microsoft-Windows-DotNETRuntime", number, payload

    def snapshot(count):
        return [
            event(38, pack("<IQH", 1, 0, 0) + pack("<QQQI", 0, 0x10, 0, 0) + utf16("table")),
            event(16, pack("<IIH", 0, 1, 0) + pack("<QBIQ", 0x20, 2, 2, 0)),
            event(17, pack("<IIH", 0, 1, 0) + pack("<QQQ", 0x10, 0x20, 0)),
            event(19, pack("<IIH", 0, count, 0) + pack("<QI", 0x10, 0) * count),
            event(18, pack("<IIH", 0, 2, 0)
                  + pack("<8Q", 0x10, 30, 1, count, 0x20, 10 * count, 2, 0)),
            event(2, pack("<IIH", 1, 2, 0))]

    types = event(15, pack("<IH", 2, 0) + b"".join(
        pack("<QQIIB", number, 0, 0, 0, 0) + utf16(name) + pack("<I", 0)
        for number, name in ((1, "Key"), (2, "Value"))))
    Path("a.nettrace").write_bytes(version_4([*snapshot(1), *snapshot(2), types]))
    assert amounts(heap("a.nettrace", "--snapshot", 1))["Value"] == (1, 10)
    last = heap("a.nettrace", "--paths", "Value")
    # A weak handle holds nothing, and a dependent one holds its value through its key.
    assert last["paths"][0]["steps"] == ["Value", "Key", "[static var table]"]
    assert last["types"][0] == {"name": "Key", "objects": 1, "bytes": 30, "retained_bytes": 50}
    assert "holds 2 snapshots" in mixprof("heap", "a.nettrace").stderr
    Path("a.nettrace").write_bytes(version_4([*snapshot(1)[:3], *snapshot(1)[4:], types]))
    assert "references" in heap("a.nettrace", status=1)["incomplete"]


@pytest.mark.parametrize("runtime, stop", [("mono6.8", signal.SIGKILL), ("mono6.8", signal.SIGSTOP),
                                           ("dotnet10", signal.SIGKILL)])
def test_the_target_runs_on_if_mixprof_dies_or_stalls_in_mid_snapshot(runtime, stop):
    with holding(runtime, 2000000) as process:
        with background(MIXPROF, "heap", "-p", process.pid, stdout=subprocess.DEVNULL) as asker:
            wait_until(lambda: int(Path(f"/proc/{asker.pid}/statm").read_text().split()[1]) > 3000)
            asker.send_signal(stop)
            step(process)
        # .NET ends a dead client's session a little later, and until then names no type again.
        wait_until(lambda: runtime != "dotnet10" or session_threads(process.pid) == 1)
        assert amounts(heap("-p", process.pid))["Shop.Kept"][0] == 2000000
        process.communicate("\n", timeout=60)
    assert process.returncode == 0


def start_gc_trace(pid):
    """Another tool's EventPipe session, which ends soon after its socket is closed."""
    provider = "Microsoft-Windows-DotNETRuntime"
    request = (pack("<II?IQII", 1, 1, False, 1, 1, 4, len(provider) + 1) + utf16(provider)
               + pack("<I", 0))
    link = socket.socket(socket.AF_UNIX)
    link.connect(str(next(Path().glob(f"dotnet-diagnostic-{pid}-*"))))
    link.sendall(b"DOTNET_IPC_V1\0" + pack("<HBBH", 20 + len(request), 2, 3, 0) + request)
    assert link.recv(28)[16:18] == b"\xff\x00"
    return link


@pytest.mark.thorough
def test_a_snapshot_is_taken_though_another_trace_ends_as_it_starts():
    """The two collide in about one try in ten."""
    with holding("dotnet10", 2000000) as process:
        for delay in range(40, 80):
            trace = start_gc_trace(process.pid)
            time.sleep(0.02)
            with background(MIXPROF, "heap", "--format", "json", "-p", process.pid,
                            stdout=subprocess.PIPE) as asker:
                time.sleep(delay / 1000)
                trace.close()
                output = asker.communicate(timeout=60)[0]
                assert asker.returncode == 0
            assert amounts(json.loads(output))["Shop.Kept"][0] == 2000000


def test_what_has_no_snapshot_says_why():
    def refusal(*flags):
        result = mixprof("heap", *flags, check=False)
        assert result.returncode and not result.stdout
        return result.stderr

    with running(build_native("memory.c"), "split", "wait") as process:
        assert "report --live" in refusal("-p", process.pid)
    with running(*managed("mono6.8"), "split", "wait") as process:
        assert "mixprof env" in refusal("-p", process.pid)
    with holding("monoboehm", 2) as process:
        assert "SGen" in refusal("-p", process.pid)
        assert step(process) == ""
    with running(*managed("dotnet10"), "split", "wait",
                 env=dict(os.environ, DOTNET_EnableDiagnostics="0")) as process:
        assert "DOTNET_EnableDiagnostics=1" in refusal("-p", process.pid)
    mixprof("record", "true")
    assert "holds no heap snapshot" in refusal("perf.data")
    assert "either a process" in refusal()
    Path("a.nettrace").write_bytes(version_4(mono_provider_events()))
    assert "did you mean 'Shop.Cart'" in refusal("a.nettrace", "--paths", "Shop.Card")
    mixprof("heap", "a.nettrace", "-o", "a.gcdump")
    assert "mixprof heap -i" in mixprof("report", "-i", "a.gcdump", check=False).stderr


def test_nested_collections_keep_their_owner_in_paths_and_stacks():
    Path("a.cs").write_text("""using System; using System.Collections;
        class Leak { } class Owner { public ArrayList Items = new ArrayList { new Leak() }; }
        class P { static ArrayList owners = new ArrayList { new Owner() };
                  static void Main() { GC.KeepAlive(owners); GC.Collect(); } }""")
    run("mcs", "a.cs")
    run("mono", "--profile=log:heapshot,output=a.mlpd", "a.exe")
    steps = ["Leak", "System.Object[]", "System.Collections.ArrayList", "Owner"]
    assert heap("a.mlpd", "--snapshot", 1, "--paths", "Leak")["paths"][0]["steps"][:4] == steps
    folded = mixprof("heap", "a.mlpd", "--snapshot", 1, "--format", "folded").stdout
    assert ";".join(reversed(steps)) + " " in folded


def test_snapshots_keep_their_names_while_the_process_is_recorded():
    with holding("dotnet10", 1000) as process, attached("exception", process):
        snapshots = [heap("-p", process.pid) for _ in range(3)]
        assert_ends_normally(process)
    assert all(amounts(snapshot)["Shop.Kept"][0] == 1000 for snapshot in snapshots)


def test_a_native_process_is_refused_with_the_remedy():
    with background("sleep", 100) as process:
        result = mixprof("heap", "-p", process.pid, check=False)
    assert result.returncode == 1
    assert "neither .NET nor Mono" in result.stderr and "record -e alloc" in result.stderr
