"""The report's first screen and its table of waits: whose code it is, and why it waits."""

import re
import subprocess
from pathlib import Path

import pytest

import attaching
import installed
import services
import slow_services
from conditions import THOROUGH
from hand_made import CONTINUES_WAIT, NANOSECONDS, OFF_CPU, TEXT, HandMade
from harness import MIXPROF, background, build_native, mixprof, mixprof_stacks, summary, wait_until
from made_up import Recording

MILLISECOND = 10**6
OWN, WAITS, IDLE, PROCESSES = "Own code", "Waits in the middle", "Idle threads", "Each process"


def report(*flags):
    return mixprof("report", "-q", *flags).stdout


def table(text, title):
    """The cells of each row under a title."""
    section, = (part for part in text.split("\n\n") if part.startswith(f"# {title}"))
    return [re.split(r"  +", line.strip()) for line in section.splitlines() if line[0] != "#"]


def first_ten_rows(text):
    return "\n".join([line for line in text.splitlines() if line[:1] not in "#"][:10])


# A service with three faults.

@pytest.mark.parametrize("runtime", slow_services.GUILTY)
def test_the_first_ten_rows_name_each_fault_of_a_web_service(runtime):
    # The command runs for just as long as sampling does.
    with (slow_services.under_load(runtime) as (pid, await_requests),
          attaching.running(MIXPROF, "record", "-q", "--off-cpu", "-p", pid, "--",
                            "sh", "-c", "echo ready; cat") as recorder):
        await_requests(400 if THOROUGH else 30)
        recorder.stdin.close()
        assert recorder.wait(60) == 0
    guilty = slow_services.GUILTY[runtime]
    default, off_cpu = report(), report("--off-cpu")
    print(first_ten_rows(default), first_ten_rows(off_cpu), sep="\n\n")
    for name in guilty.sort, guilty.allocate:
        assert re.search(rf"%  {re.escape(name)}\b", first_ten_rows(default))
    for text in default, off_cpu:
        assert re.search(rf"  lock +{re.escape(guilty.lock)}\b", first_ten_rows(text))
        assert re.search(rf"  sleep +{re.escape(guilty.holder)}\b", first_ten_rows(text))

    # Most of the pool has no work, and none of that may pass for a wait of a request.
    waits = summary("perf.data", "--off-cpu")["waits"]
    pool = next(wait for wait in waits if wait["idle"])
    assert (pool["name"], pool["kind"]) == (None, "condition")
    assert not any(wait["idle"] for wait in waits if (wait["name"] or "").startswith(guilty))
    assert sum(wait["total_ns"] for wait in waits) == sum(
        mixprof_stacks("perf.data", "--off-cpu", weight="period").values())


# Whose time it is.

def test_a_quiet_session_with_dotnet_is_mixprofs_time():
    """The program neither collects nor compiles, so the session brings no event."""
    with background("env", "DOTNET_TieredCompilation=0", *services.command("dotnet"),
                    stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        attaching.attach(process.pid, 0.3, "-e", "cpu-clock", "-F", 9999, "-p", process.pid)
    for window in (), ("--time", "10%-100%"):
        caused = mixprof_stacks("perf.data", "--comms", ".NET EventPipe", *window, weight="period")
        process, = summary("perf.data", *window)["processes"]
        assert process["kinds"]["mixprof"] >= sum(caused.values()) and (caused or window)
        assert not process["gc_is_incomplete"]


COLLECTING_PYTHON = """
import gc, os, time
spent = 0
def note(phase, _):
    global spent
    spent += time.thread_time() * (1 if phase == "stop" else -1)
kept = [[] for _ in range(200000)]
gc.callbacks.append(note)
while spent < 0.2:
    gc.collect()
gc.callbacks.clear()
while time.thread_time() < 0.6:
    sum(range(1000))
print(spent / time.thread_time(), flush=True)
os._exit(0)
"""


def record_kinds(*command):
    """What the command printed, the busiest process, and its shares by kind."""
    output = mixprof("record", "-e", "cpu-clock", "-F", 3999, "--", *command).stdout
    process = summary()["processes"][0]
    assert sum(process["kinds"].values()) == process["weight"]
    return output, process, {kind: part / process["weight"]
                             for kind, part in process["kinds"].items()}


def test_gc_time_agrees_with_pythons_own_account():
    output, process, shares = record_kinds(installed.python_313(), "-c", COLLECTING_PYTHON)
    assert shares["gc"] == pytest.approx(float(output), abs=0.12)
    assert not process["gc_is_incomplete"]


def test_a_collector_with_no_symbols_is_not_reported_as_idle():
    """Debian strips its Python."""
    _, process, shares = record_kinds("/usr/bin/python3", "-c", "sum(range(5000000))")
    assert process["gc_is_incomplete"] and not shares["gc"]
    for flags in (), ("--raw-frames",):
        assert re.search(r":python3 \?\n# \? Its collector", report(*flags))


def test_a_stripped_dotnet_has_gc_and_jit_time():
    mixprof("record", "--", *installed.build_dotnet("Collector.cs", 10), input="\n\n")
    found = summary()
    kinds = found["processes"][0]["kinds"]
    assert found["own_code"][0]["name"] == "Collector:Main ()"
    assert kinds["gc"] > 0 and kinds["jit"] > 0 and not found["processes"][0]["gc_is_incomplete"]
    assert re.search(r"^  JIT .*, wall time ", report(), re.M)


def test_a_program_that_is_mostly_its_library_owns_it():
    _, _, shares = record_kinds(
        "sqlite3", ":memory:", "with recursive c(x) as (select 1 union all select x + 1 from c "
        "where x < 300000) select count(*) from c")
    assert shares["own"] > 0.5 and table(report(), OWN)[0][3] == "sqlite3VdbeExec"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """100 ms: 60 in a sort of the standard library's, 30 in a vendor's code and 10 in main."""
    sort = "std::sort<item*>"
    recording = Recording(tmp_path_factory.mktemp("shop") / "shop.data",
                          ["main", "serve", "list_items", sort, "vendor::pack", "\x1b[2J"])
    recording.thread(100, 100, "shop")
    recording.sample(["main", "serve", "serve", "list_items", sort], 0, 50 * MILLISECOND)
    recording.sample(["main", "list_items", sort], 1, 10 * MILLISECOND)
    recording.sample(["main", "\x1b[2J", "vendor::pack"], 2, 30 * MILLISECOND)
    recording.sample(["main"], 3, 10 * MILLISECOND)
    return recording.save()


@pytest.mark.sanitized
def test_library_time_goes_to_the_own_function_that_asked_for_it(shop):
    text = report("-i", shop)
    assert table(text, OWN) == [
        ["60.00 ms", "60.00%", "0.00%", "list_items", "in std::sort<...>, from serve < main"],
        ["30.00 ms", "30.00%", "30.00%", "vendor::pack", "from \\x1b[2J < main"],
        ["10.00 ms", "10.00%", "10.00%", "main"]]
    assert table(text, PROCESSES) == [["100.00 ms", "40.00%", "60.00%", *["0.00%"] * 4, "100:shop"]]


@pytest.mark.sanitized
@pytest.mark.parametrize("flags, rows", [
    (["--not-own", "vendor::*"], ["list_items", "\\x1b[2J", "main"]),
    (["--own", "std::*"], ["std::sort<item*>", "vendor::pack", "main"]),
    (["--own", "std::*", "--not-own", "std::sort*,vendor*"], ["list_items", "\\x1b[2J", "main"]),
    (["--not-own", "libmadeup.so"], [])])
def test_the_user_can_say_whose_code_it_is(shop, flags, rows):
    text = report("-i", shop, *flags)
    assert [row[3] for row in table(text, OWN if rows else "No sample is in")] == rows


@pytest.mark.parametrize("flags", ["--sort sym", "-F overhead,sym", "-t ,", "--children", "-n",
                                   "--no-children", "-g", "--symbols main"])
def test_a_table_of_the_users_choosing_comes_alone(shop, flags):
    assert not re.search(f"{OWN}|{PROCESSES}", report("-i", shop, *flags.split()))


# The table of waits.

def waits_of(*waits):
    """A wait is a function, a kind, a waker and the lengths of its pieces in milliseconds."""
    recording = HandMade("offcpu-time", OFF_CPU, NANOSECONDS)
    time = 1000 * MILLISECOND
    for function, kind, waker, *pieces in waits:
        time += MILLISECOND
        for number, length in enumerate(pieces, 1):
            time += length * MILLISECOND
            labels = {"wait": kind, "waker": number == len(pieces) and waker}
            recording.sample(function, length * MILLISECOND, time=time,
                             labels=[(TEXT, *label) for label in labels.items() if label[1]],
                             flags=CONTINUES_WAIT if number > 1 else 0)
    return recording.save()


@pytest.mark.sanitized
def test_waits_are_counted_by_function_kind_and_waker():
    waits_of(("parse", "lock", "writer", 100), ("parse", "lock", "writer", 300, 150, 50),
             ("parse", "lock", "\x1b[2J", 150), ("parse", "disk", "[disk]", 200),
             ("draw", "cpu", None, 30), ("draw", "cpu", None, 20))
    text = report("--off-cpu")
    assert [row[:6] for row in table(text, WAITS)] == [
        ["750.00 ms", "75.00%", "3", "500.00 ms", "lock", "parse"],
        ["200.00 ms", "20.00%", "1", "200.00 ms", "disk", "parse"],
        ["50.00 ms", "5.00%", "2", "30.00 ms", "cpu", "draw"]]
    assert report() == text and IDLE not in text
    assert [(row[0], row[2], *row[4:7]) for row in table(report("--sort", "waker"), WAITS)] == [
        ("600.00 ms", "2", "lock", "writer", "parse"),
        ("200.00 ms", "1", "disk", "[disk]", "parse"),
        ("150.00 ms", "1", "lock", "\\x1b[2J", "parse"),
        ("50.00 ms", "2", "cpu", "-", "draw")]
    first = summary("perf.data", "--sort", "waker")["waits"][0]
    assert (first["labels"], first["max_ns"]) == ({"waker": "writer"}, 500 * MILLISECOND)

    # The second wait runs from 1.102 s to 1.602 s.
    assert [row[:5] for row in table(report("--time", "1.3,1.58"), WAITS)] == [
        ["280.00 ms", "100.00%", "1", "280.00 ms", "lock"]]


@pytest.mark.sanitized
def test_waits_of_a_recording_without_kinds_are_listed():
    waits_of(("parse", None, None, 100))
    assert table(report("--off-cpu"), WAITS)[0][2:6] == ["1", "100.00 ms", "-", "parse"]


@pytest.mark.sanitized
def test_an_idle_pool_is_set_apart_from_a_task_that_waits():
    with attaching.running(build_native("idle_pool.c")) as process:
        states = [task / "stat" for task in Path(f"/proc/{process.pid}/task").iterdir()]
        wait_until(lambda: all(") S " in state.read_text() for state in states))
        mixprof("record", "--off-cpu", "-p", process.pid, "--duration", "0.1s")
    text = report()
    assert {(row[2], *row[4:6]) for row in table(text, WAITS)} == {
        ("2", "condition", "await_reply"), ("1", "lock", "update_account"), ("1", "pipe", "main")}
    assert [(row[2], *row[4:6]) for row in table(text, IDLE)] == [("5", "condition", "serve")]
    assert "Hottest stacks that are not idle" in text
    threads = summary("perf.data", "--wall")["threads"]
    assert [thread["states"]["idle"] > 0 for thread in threads] == [False] * 4 + [True] * 5
    assert len(table(report("--wall"), "Each thread")) == 9
