"""Other kernels, and machines set up in ways that would disturb the host."""

import collections
import re
import shlex

import pytest

from harness import mixprof, mixprof_stacks, run, summary
from known_waits import GUEST_STEP, assert_guest_waits
from machines import (CAPABILITIES, HOST, assert_whole_split, assert_whole_sqlite, kernel_share,
                      run_steps, sqlite_command)

pytestmark = pytest.mark.guest
SUITES = {"5.10": "bullseye", "6.1": "bookworm", "6.12": "trixie"}
# Four nanoseconds an instruction, however busy the host is.
CLOCK = "shift=2,sleep=off"


def whole_machine(flags, lacking=None, paranoid=2):
    """Samples a program of root's that is already running, and that only root may read."""
    held = ",".join("+" + name for name in CAPABILITIES if name != lacking)
    return f"""setting perf_event_paranoid {paranoid}
        cp $bin/counted /tmp/$step.private && chmod 700 /tmp/$step.private
        beside /tmp/$step.private spin 1000
        sleep 0.05
        record_with {held} -a {flags} --duration 0.2"""


EVERY_KERNEL = {
    "kernel": "uname -r",
    "split": "record -e cpu-clock:u counted spin 0.5",
    "sqlite": f"record {sqlite_command()}",
    "precise": "record --unwind bpf -e cpu-clock:upp counted spin 0.2",
    "group": "record -e '{cpu-clock,page-faults}:S' counted faults 12000",
    "user": "setting perf_event_paranoid 2; record_with -all counted spin 0.2",
    "tracepoint": "record -e syscalls:sys_enter_munmap counted faults 4000",
    "probes": """record -e kprobe:__vm_munmap,kretprobe:__vm_munmap \\
        -e uprobe:counted:one_part_of_faults counted faults 4000""",
    "capable": whole_machine("-e cpu-clock:u"),
    "waits": GUEST_STEP,
}

MACHINE = {
    "hidden_kernel": """setting kptr_restrict 2
        record --unwind copy dd if=/dev/zero of=/dev/null bs=1M count=300""",
    "paranoid_3": "setting perf_event_paranoid 3; record_with -all true",
    "capable_paranoid_3": whole_machine("", paranoid=3),
    "without_perfmon": whole_machine("", "perfmon"),
    "without_bpf": whole_machine("--unwind bpf", "bpf"),
    "without_sys_ptrace": whole_machine("--unwind copy -e cpu-clock:u", "sys_ptrace"),
    "without_dac_read_search": whole_machine("--unwind copy -e cpu-clock:u", "dac_read_search"),
    "without_syslog": "beside dd if=/dev/zero of=/dev/null bs=1M\n"
                      + whole_machine("--unwind fp -e cpu-clock:k", "syslog"),
    "doctor": """setting perf_event_paranoid 3; setting perf_event_max_sample_rate 500
        $nobody mixprof doctor >before; echo "status $?"; cat before
        sed -n 's/.*fix: sudo sysctl kernel.\\(.*\\)=/\\1 /p' before >fixes
        while read -r name value; do setting "$name" "$value"; done <fixes
        $nobody mixprof doctor >&2""",
    "user_whole_machine": "setting perf_event_paranoid 2; record_with -all -a true",
    "user_kernel_event": "setting perf_event_paranoid 2; record_with -all -e cpu-clock:k true",
    "low_memlock": """setting perf_event_paranoid 2; setting perf_event_mlock_kb 260
        ulimit -l 64; record_with -all counted spin 0.2""",
    "low_nofile": "ulimit -S -n 12; record -e cpu-clock:u counted spin 0.2",
    "too_fast": """setting perf_event_max_sample_rate 500
        record --unwind copy -e cpu-clock:u -F 5000 counted spin 0.4""",
    "throttled": """setting perf_event_max_sample_rate 500
        record -e '{cpu-clock,page-faults}:uS' -c 200000 counted spin 0.3""",
    "full_disk": """mkdir /tmp/small && mount -t tmpfs -o size=96k small /tmp/small
        mixprof record --unwind copy -e cpu-clock:u -o /tmp/small/perf.data counted spin 2
        status=$?; cat /tmp/small/perf.data >full_disk.data; exit $status""",
}
for unwind in ("bpf", "copy"):
    # The recorder is the shell's parent.
    MACHINE[f"stalled_{unwind}"] = f"""record --unwind {unwind} -m 32 -e page-faults:u -c 1 \\
        sh -c 'kill -STOP $PPID; counted faults 4000; kill -CONT $PPID'"""

ONLINE = 'online() { echo "$2" >/sys/devices/system/cpu/cpu$1/online; }'
# CPUs 0 and 2 at first, then 0 and 1, then all three. Each turn is a fifth of a second.
# The emulated CPUs share one clock, so a turn would miss ticks while the recorder reads its files.
HOT_PLUG = f"""{ONLINE}
    turn() {{ taskset -c "$1" counted spin 0.2; }}
    counted spin 0; sleep 1; turn 0; sleep 1; turn 2
    online 1 1; online 2 0; sleep 1.5; turn 1
    online 2 1; sleep 1.5; turn 2"""
# Events for whole CPUs, with and without BPF, and a command's own events.
# A ring holds a whole turn of copies, since an emulated recorder may not keep up with them.
SELECTIONS = {"bpf": "--unwind bpf", "copy_all": "--unwind copy -m 4096 -a",
              "copy": "--unwind copy -m 4096"}
CPUS = {name: f"{ONLINE}; online 1 0; record {flags} -e cpu-clock:u sh -c {shlex.quote(HOT_PLUG)}"
        for name, flags in SELECTIONS.items()}


@pytest.fixture(scope="module")
def guests(tmp_path_factory):
    booted = {}

    def boot(kernel):
        if kernel not in booted:
            steps = EVERY_KERNEL | (MACHINE if kernel == "6.1" else {})
            booted[kernel] = run_steps(tmp_path_factory.mktemp("guest"), steps, HOST, ["waits"],
                                       VM_SUITE=SUITES[kernel], VM_ICOUNT=CLOCK)
            assert booted[kernel]["kernel"].stdout.startswith(kernel + ".")
        return booted[kernel]

    return boot


@pytest.fixture
def machine(guests):
    return guests("6.1")


@pytest.fixture(scope="module")
def three_cpus(tmp_path_factory):
    """On arm64, since QEMU 7.2 cannot boot several x86 CPUs on a clock of their own."""
    return run_steps(tmp_path_factory.mktemp("cpus"), CPUS, "arm64", VM_SMP="3", VM_ICOUNT=CLOCK)


every_kernel = pytest.mark.parametrize("kernel", SUITES)
both_back_ends = pytest.mark.parametrize("unwind", ["bpf", "copy"])


@every_kernel
def test_stacks_are_whole(guests, kernel):
    steps = guests(kernel)
    assert_whole_split(steps["split"].data)
    assert_whole_sqlite(steps["sqlite"].data)


@pytest.mark.parametrize("kernel", ["6.1", "6.12"])
def test_newer_kernels_unwind_in_the_kernel(guests, kernel):
    steps = guests(kernel)
    assert kernel_share(steps["split"]) > 0.5
    assert_whole_split(steps["precise"].data)


def test_an_old_kernel_falls_back_and_says_why_in_one_line(guests):
    steps = guests("5.10")
    assert kernel_share(steps["split"]) == 0
    assert len([line for line in steps["split"].stderr.splitlines() if "BPF" in line]) == 1
    assert steps["precise"].status == 1 and "bpf_loop" in steps["precise"].stderr


@every_kernel
def test_waits_are_recorded_or_refused_with_the_cause(guests, kernel):
    step = guests(kernel)["waits"]
    if kernel == "5.10":
        assert step.status == 1 and re.search("off-cpu.*BPF.*bpf_loop", step.stderr)
    else:
        assert_guest_waits(step)


@every_kernel
def test_a_group_is_read(guests, kernel):
    step = guests(kernel)["group"]
    assert summary(step.data)["events"][1]["period"] == pytest.approx(int(step.stdout), rel=0.02)


@every_kernel
def test_an_ordinary_user_gets_user_stacks_and_a_notice(guests, kernel):
    step = guests(kernel)["user"]
    assert_whole_split(step.data)
    assert "perf_event_paranoid" in step.stderr


@every_kernel
def test_capabilities_stand_in_for_root(guests, kernel):
    step = guests(kernel)["capable"]
    assert_whole_split(step.data)
    assert ("without BPF" in step.stderr) == (kernel == "5.10")


def test_each_of_the_capabilities_is_needed(machine):
    assert machine["without_perfmon"].status == 1
    assert "CAP_BPF" in machine["without_bpf"].stderr
    assert "kptr_restrict" in machine["without_syslog"].stderr
    for name in ("sys_ptrace", "dac_read_search"):
        stacks = mixprof_stacks(machine[f"without_{name}"].data)
        assert stacks and not any("three_parts" in stack for stack in stacks)


def test_a_hidden_kernel_is_one_frame_with_a_hint(machine):
    step = machine["hidden_kernel"]
    leaves = collections.Counter()
    for stack, samples in mixprof_stacks(step.data).items():
        leaves[stack[-1]] += samples
    [(name, samples)] = leaves.most_common(1)
    assert "kernel" in name and samples > 0.7 * sum(leaves.values()), leaves
    assert "kptr_restrict" in step.stderr


@pytest.mark.parametrize("name, level, remedy", [
    ("paranoid_3", 3, 2), ("capable_paranoid_3", 3, 2),
    ("user_whole_machine", 2, 0), ("user_kernel_event", 2, 1)])
def test_a_refusal_names_the_setting(machine, name, level, remedy):
    assert machine[name].status == 1
    assert re.search(f"perf_event_paranoid is {level}.*set it to {remedy}", machine[name].stderr)


def test_doctor_prints_the_command_that_lifts_a_refusal(machine):
    step = machine["doctor"]
    assert re.search(r"status 1\nFAILED +sampling.*\n.*kernel.perf_event_paranoid=2", step.stdout)
    assert re.search("limited +sample rate", step.stdout)
    # The step ran the commands, and asked again.
    assert step.status == 0 and re.search("ok +sampling(?s:.*)ok +sample rate", step.stderr)


def samples_by_cpu(path):
    script = run("perf", "script", "-f", "-i", path, "-G", "-F", "comm,cpu").stdout
    return collections.Counter(map(int, re.findall(r"counted +\[(\d+)\]", script)))


@pytest.mark.parametrize("selection", SELECTIONS)
def test_exactly_the_online_cpus_are_sampled(three_cpus, selection):
    samples = samples_by_cpu(three_cpus[selection].data)
    print(samples)
    assert dict(samples) == pytest.approx({0: 200, 1: 200, 2: 400}, rel=0.2)


def test_a_low_locked_memory_limit_gives_smaller_rings(machine):
    assert_whole_split(machine["low_memlock"].data)
    assert re.search("locked|mlock", machine["low_memlock"].stderr)


def test_a_low_open_file_limit_is_raised(machine):
    assert_whole_split(machine["low_nofile"].data)
    assert re.search("open.file", machine["low_nofile"].stderr)


def test_a_rate_above_the_kernels_limit_is_lowered_with_a_notice(machine):
    step = machine["too_fast"]
    assert 150 < summary(step.data)["events"][0]["samples"] < 250
    assert re.search("perf_event_max_sample_rate", step.stderr) and "500" in step.stderr


def test_throttling_is_counted_stored_and_shown(machine):
    step = machine["throttled"]
    report = mixprof("report", "-i", step.data)
    shown, stored = (int(re.search(r"(\d+) throttled", text)[1])
                     for text in (step.stderr, report.stdout + report.stderr))
    assert shown == stored > 0
    assert "ratios to that may be too high" in report.stderr


@both_back_ends
def test_a_stalled_reader_accounts_for_every_sample(machine, unwind):
    step = machine[f"stalled_{unwind}"]
    totals = summary(step.data)
    assert totals["lost"] > 1000 and f"{totals['lost']} lost" in step.stderr
    # The shell adds a few faults of its own.
    assert 0 <= totals["events"][0]["samples"] + totals["lost"] - int(step.stdout) < 200


def test_a_full_disk_is_an_error_and_leaves_a_readable_file(machine):
    step = machine["full_disk"]
    assert step.status != 0 and "No space left" in step.stderr
    path = step.base.with_suffix(".data")
    assert_whole_split(path)
    assert run("perf", "script", "-f", "-i", path).stdout.count("counted") > 50


@every_kernel
def test_tracepoints_and_probes_have_whole_stacks(guests, kernel):
    def callers(step, event, *flags):
        stacks = mixprof_stacks(step.data, "-e", event, *flags)
        return {name: count for stack, count in stacks.items() if stack[0] == "_start"
                for name in stack if name.endswith("_of_faults")}

    steps = guests(kernel)
    both = {"three_parts_of_faults": 1, "one_part_of_faults": 1}
    one = {"one_part_of_faults": 1}
    assert callers(steps["tracepoint"], "syscalls:sys_enter_munmap") == both
    if kernel == "5.10":
        assert "a probe needs BPF" in steps["probes"].stderr
        return
    assert callers(steps["probes"], "kprobe:__vm_munmap", "--label", "arg2=4096000") == one
    assert callers(steps["probes"], "kretprobe:__vm_munmap", "--label", "retval=0") == both
    assert callers(steps["probes"], "uprobe:counted:one_part_of_faults") == one
