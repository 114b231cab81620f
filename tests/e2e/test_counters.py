"""Counters on known work: on an emulated arm64 PMU, and on this host's if it has one."""

import collections
import re

import pytest

from conditions import needs
from harness import assert_share, mixprof, mixprof_stacks, run, summary
from known_waits import GUEST_STEP, assert_guest_waits
from machines import (HOST, assert_mono_stacks, assert_whole_split, assert_whole_sqlite,
                      kernel_share, mono_command, run_steps, sqlite_command, with_pmus)
from test_native_stacks import SCENARIOS, assert_known
from test_python import functions

ROUNDS = 4
COUNTS = {"emulated": 10_000_000, "real": 500_000_000}
GROUP = "{cycles,instructions}:uS"
# QEMU counts no cache misses, so instructions stand in for them: 1000 for each 1000.
GROUP_WITH_MISSES = "{cycles,instructions,r8/name=pretend-misses/}:uS"
NATIVE = {name: stack for name, stack in SCENARIOS.items() if name != "deep_1000"}


def pmu_steps(is_emulated):
    count = COUNTS["emulated" if is_emulated else "real"]
    split = f"counted split {ROUNDS} {count}"
    tick = "beside counted tick" if is_emulated else ""
    # Each change of function costs up to a period, and a real core runs several instructions a
    # cycle.
    period = count // (50 if is_emulated else 200)
    mono = "mono $bin/KnownStacks.exe 1" if is_emulated else mono_command(2)
    group = GROUP_WITH_MISSES if is_emulated else GROUP
    steps = {
        # Interrupts are slow under emulation, and the kernel would answer by throttling.
        "set_up": "echo 0 >/proc/sys/kernel/perf_cpu_time_max_percent" if is_emulated else ":",
        "cycles": f"record --unwind bpf -e cycles:u -c {count // 25} {split} && read_with_perf",
        "instructions": f"""{tick}
            record --unwind bpf -e instructions:u -c {count // 50} {split} && read_with_perf""",
        "default": f"record {split}",
        "mono": f"record -e '{GROUP}' {mono}",
        "python": """/usr/bin/python3 -S $bin/python_stacks.py steady | {
            read -r ready pid; record -e cycles:u -F 499 -p $pid --duration 0.3; kill $pid; }""",
        "sqlite": f"record -e cycles:u -F 1999 {sqlite_command(count // 250)}",
        "lazy": "record -e cycles:u -F 1999 env LD_BIND_NOT=1 native_stacks 100 plt",
        "self_test": f"{tick}\nmixprof doctor --self-test",
        "stat": f"""for tool in mixprof perf; do
            $tool stat -x, -e '{{cycles:u,instructions:u}}' {split}; done""",
        # More than any PMU can count at once.
        "multiplexed": f"""record -c {count // 10} -e {','.join(
            f'cycles/name=c{i}/u' for i in range(14))} counted split 1 {8 * count}""",
    }
    for unwind in ("bpf", "copy"):
        steps[f"group_{unwind}"] = f"""beside taskset -c 0 counted spin 1000
            record --unwind {unwind} -e '{group}' -c {period} taskset -c 0 {split} &&
            read_with_perf"""
        steps[f"native_{unwind}"] = f"""record --unwind {unwind} -e cycles -F 1999 \\
            native_stacks {25 if is_emulated else 100} {" ".join(NATIVE)}"""
    if is_emulated:
        steps["absent"] = "record -e cache-misses true"
        steps["user"] = f"""setting perf_event_paranoid 2
            record_with -all -e armv8_pmuv3/cpu_cycles,period=400000/ {split}"""
        steps["waits"] = GUEST_STEP
        steps["doctor"] = "mixprof doctor"
        steps["probes"] = """record -e uprobe:counted:one_part,raw_syscalls:sys_enter \\
            counted split 7 10"""
    else:
        steps["misses"] = """record -e '{cycles,instructions,cache-misses}:uS' \\
            counted misses 3000000"""
    return steps


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    """Its CPU signs return addresses, and takes two cycles for each instruction."""
    return run_steps(tmp_path_factory.mktemp("arm64"), pmu_steps(True), "arm64", ["waits"],
                     VM_ICOUNT="shift=1,sleep=off", VM_CPU="max,pauth-impdef=on,sve=off")


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    needs("a PMU")
    return run_steps(tmp_path_factory.mktemp(HOST), pmu_steps(False))


@pytest.fixture(params=[pytest.param("emulated", marks=pytest.mark.guest), "real"])
def pmu(request):
    return request.param


@pytest.fixture
def steps(request, pmu):
    return request.getfixturevalue(pmu)


def by_function(path, *flags, weight="period"):
    """Weight by the last function of the workload on the stack."""
    totals = collections.Counter()
    for stack, amount in mixprof_stacks(path, *flags, weight=weight).items():
        names = [name for name in stack if re.match("three_parts|one_part|chase", name)]
        totals[names[-1] if names else "other"] += amount
    return totals


def share_of_three_parts(path, *flags):
    totals = by_function(path, *flags)
    share = totals["three_parts"] / (totals["three_parts"] + totals["one_part"])
    print(f"three_parts has {share:.2%}")
    return share


@pytest.mark.parametrize("event", ["cycles", "instructions"])
def test_a_three_to_one_split_is_found_with_whole_stacks(steps, pmu, event):
    step = steps[event]
    # A real core's cycles for an instruction vary with its neighbours.
    is_exact = event == "instructions" or pmu == "emulated"
    assert share_of_three_parts(step.data) == pytest.approx(0.75, abs=0.01 if is_exact else 0.05)
    assert_whole_split(step.data)
    assert kernel_share(step) > 0.5
    theirs = collections.Counter(sample.stack[-1] for sample in step.perf_samples)
    ours = by_function(step.data, weight="samples")
    assert len(step.perf_samples) == sum(ours.values())
    assert all(theirs[name] == ours[name] for name in ("three_parts", "one_part"))


def test_the_default_event_is_cycles_at_a_frequency(steps):
    assert [event["name"] for event in summary(steps["default"].data)["events"]] == ["cycles"]
    assert share_of_three_parts(steps["default"].data) == pytest.approx(0.75, abs=0.05)
    assert_whole_split(steps["default"].data)


@pytest.mark.parametrize("unwind", ["bpf", "copy"])
def test_a_group_counts_only_its_target(steps, pmu, unwind):
    step = steps[f"group_{unwind}"]
    counts = by_function(step.data, "-e", "instructions")
    print(counts)
    assert counts["three_parts"] == pytest.approx(3 * ROUNDS * COUNTS[pmu], rel=0.02)
    assert counts["one_part"] == pytest.approx(ROUNDS * COUNTS[pmu], rel=0.02)
    theirs = sum(sample.period for sample in step.perf_samples
                 if sample.event.startswith("instructions") and sample.stack[-1] == "three_parts")
    assert theirs == counts["three_parts"]


@pytest.mark.parametrize("unwind", ["bpf", "copy"])
@pytest.mark.guest
def test_a_group_gives_each_functions_ipc(emulated, unwind):
    path = emulated[f"group_{unwind}"].data
    cycles, instructions = (by_function(path, "-e", name) for name in ("cycles", "instructions"))
    report = mixprof("report", "-i", path).stdout
    assert "0.50 IPC" in report and "0.50 IPC" in emulated[f"group_{unwind}"].stderr
    for name in ("three_parts", "one_part"):
        print(f"{name}: IPC {instructions[name] / cycles[name]:.4f}")
        assert instructions[name] / cycles[name] == pytest.approx(0.5, abs=0.02)
        assert re.search(rf" 0\.(49|50|51) +(1,?000|999)\b.*\b{name}\b", report), report


def test_multiplexed_counts_are_scaled_and_said_to_be(steps):
    step = steps["multiplexed"]
    periods = [event["period"] for event in summary(step.data)["events"]]
    assert "multiplexed" in step.stderr
    assert len(periods) == 14 and max(periods) < 1.25 * min(periods)


@pytest.mark.guest
def test_scaled_counts_estimate_the_truth(emulated):
    for event in summary(emulated["multiplexed"].data)["events"]:
        assert event["period"] == pytest.approx(2 * 4 * 8 * COUNTS["emulated"], rel=0.1)


@pytest.mark.parametrize("unwind", ["bpf", "copy"])
def test_leaves_stubs_and_signal_handlers_have_their_true_stacks(steps, unwind):
    assert_known([mixprof_stacks(steps[f"native_{unwind}"].data)], NATIVE)


def test_lazy_binding_has_whole_stacks(steps):
    stacks = mixprof_stacks(steps["lazy"].data)
    assert_known([stacks], {"plt": SCENARIOS["plt"]})
    assert sum(n for stack, n in stacks.items() if "plt" in stack[:-2]) > 50


def test_managed_methods_get_stacks_and_ipc(steps):
    path = steps["mono"].data
    assert_mono_stacks(path, "-e", "cycles")
    assert re.search(r" \d\.\d\d .*Known\.Work.Spin", mixprof("report", "-i", path).stdout)


def test_a_running_python_is_read(steps):
    assert_share(mixprof_stacks(steps["python"].data), lambda stack: functions(stack) in {
        ("<module>", "steady", "repeat", "outer", method, "leaf")
        for method in ("__init__", "middle")}, 0.95)


def test_stat_counts_what_perf_stat_counts(steps, pmu):
    rows = [line.split(",") for line in steps["stat"].stderr.splitlines()]
    print(rows)
    for ours, theirs in zip(rows[:2], rows[2:], strict=True):
        is_exact = pmu == "emulated" or "instructions" in ours[2]
        assert ours[2] == theirs[2]
        assert int(ours[0]) == pytest.approx(int(theirs[0]), rel=0.01 if is_exact else 0.2)
    assert rows[1][-1] == rows[3][-1] == "insn per cycle"


@pytest.mark.guest
def test_waits_are_recorded_on_arm64(emulated):
    assert_guest_waits(emulated["waits"])


@pytest.mark.guest
def test_a_probe_and_a_tracepoint_work_on_arm64(emulated):
    stacks = mixprof_stacks(emulated["probes"].data)
    assert [(stack[0], stack[-2:], count) for stack, count in stacks.items()] == [
        ("_start", ("split", "one_part"), 7)]
    assert mixprof_stacks(emulated["probes"].data, "-e", "raw_syscalls:sys_enter")


def test_the_self_test_passes(steps):
    step = steps["self_test"]
    assert step.status == 0, step.stdout + step.stderr
    assert re.search(r"ok +cycles", step.stdout) and re.search(r"ok +instructions", step.stdout)


def test_a_program_without_frame_pointers_has_whole_stacks(steps):
    assert_whole_sqlite(steps["sqlite"].data)


@pytest.mark.guest
def test_an_ordinary_user_samples_an_event_from_sysfs(emulated):
    assert share_of_three_parts(emulated["user"].data) == pytest.approx(0.75, abs=0.01)
    assert_whole_split(emulated["user"].data)


@pytest.mark.guest
def test_doctor_names_the_pmu_and_its_events(emulated):
    step = emulated["doctor"]
    assert step.status == 0 and "limited" not in step.stdout.replace("limited  libpfm4", "")
    assert re.search(r"ok +PMU +armv8_pmuv3: cycles, instructions", step.stdout)


@pytest.mark.guest
def test_a_counter_that_the_cpu_lacks_fails_clearly(emulated):
    step = emulated["absent"]
    assert step.status == 1
    assert "cannot sample cache-misses: this CPU has no such counter" in step.stderr


def test_cache_misses_fall_on_the_code_that_misses(real):
    needs("a counter of cache misses")
    misses = by_function(real["misses"].data, "-e", "cache-misses")
    assert misses["chase"] > 1_000_000 and misses["one_part"] < misses["chase"] / 20


@pytest.fixture(scope="module")
def software(tmp_path_factory):
    steps = {
        "precise": "record --unwind bpf -e cpu-clock:pp counted spin 0.5",
        "several": "record -e cpu-clock,page-faults/period=10/ -d counted faults 100000",
        "default": "record counted spin 0.1",
        "absent": "record -e cache-misses touch ran",
    }
    for unwind in ("bpf", "copy"):
        steps[f"short_{unwind}"] = f"""record --unwind {unwind} -e '{{cpu-clock,page-faults}}:S' \\
            sh -c 'for i in $(seq 100); do counted faults 0; done' """
        steps[f"group_{unwind}"] = f"""beside taskset -c 0 counted faults 1e12
            record --unwind {unwind} -e '{{cpu-clock,page-faults}}:S' \\
                taskset -c 0 counted faults 200000"""
    return run_steps(tmp_path_factory.mktemp("software"), steps)


@pytest.mark.parametrize("unwind", ["bpf", "copy"])
def test_a_neighbours_faults_do_not_leak_into_a_group(software, unwind):
    step = software[f"group_{unwind}"]
    faults = summary(step.data)["events"][1]
    print(f"{faults['period']} faults of {step.stdout}")
    assert faults["name"] == "page-faults"
    assert faults["period"] == pytest.approx(int(step.stdout), rel=0.02)


@pytest.mark.parametrize("unwind", ["bpf", "copy"])
def test_the_totals_include_processes_too_short_to_be_sampled(software, unwind):
    step = software[f"short_{unwind}"]
    if unwind == "copy":
        # Before that, the kernel refuses to inherit a group whose samples read its counts.
        needs("Linux 6.12")
    assert "does not follow new threads" not in step.stderr
    theirs = run("perf", "stat", "-x", " ", "-e", "page-faults", "sh", "-c",
                 'for i in $(seq 100); do "$0" faults 0; done', step.base.parent / "bin/counted")
    ours = re.search(r"(\d+) page-faults\n", step.stderr)[1]
    assert int(ours) == pytest.approx(int(theirs.stderr.split()[0]), rel=0.05)


def test_a_precise_event_has_whole_stacks_through_bpf(software):
    assert_whole_split(software["precise"].data)
    assert kernel_share(software["precise"]) > 0


def test_several_events_are_sampled_apart_with_data_addresses(software):
    path = software["several"].data
    faults = by_function(path, "-e", "page-faults/period=10/")
    assert faults["three_parts_of_faults"] == pytest.approx(75000, rel=0.02)
    assert faults["one_part_of_faults"] == pytest.approx(25000, rel=0.02)
    assert by_function(path, "-e", "cpu-clock")["three_parts_of_faults"] > 0
    report = mixprof("report", "-i", path).stdout
    assert "cpu-clock" in report and "page-faults" in report
    script = run("perf", "script", "-i", path, "-G", "-F", "event,addr").stdout
    addresses = [int(word, 16) for word in re.findall(r"page-faults\S* +(\w+)", script)]
    assert sum(a > 0 and a % 4096 == 0 for a in addresses) > 9000


def test_without_a_pmu_only_the_default_event_falls_back(software):
    needs("a machine without a PMU")
    assert summary(software["default"].data)["events"][0]["name"] == "cpu-clock"
    assert re.search("no cycle counter.*cpu-clock", software["default"].stderr)
    step = software["absent"]
    assert step.status == 1 and not step.base.with_name("ran").exists()
    assert "cannot sample cache-misses: this machine has no hardware counters" in step.stderr


def test_both_kinds_of_core_are_sampled_and_reported_together(software, tmp_path):
    # Two core PMUs that encode one event differently. Both are really the software PMU.
    hybrid = with_pmus(tmp_path / "pmus", {
        "cpu_core/type": "1", "cpu_core/cpus": "0", "cpu_core/events/slips": "config=2",
        "cpu_atom/type": "1", "cpu_atom/cpus": "1", "cpu_atom/events/slips": "config=5",
    })
    folder = software["default"].base.parent / "bin"
    run(*hybrid, folder / "mixprof", "record", "-e", "slips", "-c", 10, "sh", "-c",
        'taskset -c 0 "$0" faults 8000; taskset -c 1 "$0" faults 16000', folder / "counted")
    [event] = summary()["events"]
    assert event["name"] == "slips" and event["period"] == pytest.approx(24000, rel=0.05)
