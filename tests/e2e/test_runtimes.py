"""The JVM, Node and Python, launched and attached, and what a recording leaves behind."""

import contextlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

import attaching
import installed
from harness import (MIXPROF, TRUNCATED, WORKLOADS, assert_share, background, both_views, mixprof,
                     perf_samples, run)
from services import java_program

RECORD = ("record", "-e", "cpu-clock")
INJECT = (*RECORD, "--inject", "node,python")
JAVA_CHAIN = ["KnownStacks.outer(long)", "KnownStacks.middle(long, java.lang.String)",
              "KnownStacks.leaf(long)"]
NODE = ("node", "--no-turbo-inlining")
NATIVE_STACK = "--interpreted-frames-native-stack"
SCRIPT = WORKLOADS / "known_stacks.js"
PYTHON_SCRIPT = WORKLOADS / "known_stacks.py"


def with_pid(*command):
    """Notes the command's pid in a file."""
    return "sh", "-c", 'echo $$ >pid; exec "$@"', "-", *command


def perf_map(pid=None):
    return Path(f"/tmp/perf-{pid or Path('pid').read_text().strip()}.map")


@contextlib.contextmanager
def running(*command, **options):
    with attaching.running(*command, **options) as process:
        try:
            yield process
        finally:
            perf_map(process.pid).unlink(missing_ok=True)
            Path(f"/tmp/.java_pid{process.pid}").unlink(missing_ok=True)


def attach(process, seconds=0.5):
    log = attaching.attach(process.pid, seconds)
    assert process.poll() is None
    return log


def assert_chain(frames_of, chain, views=None):
    """Stacks that reach the chain's leaf are whole and end in it, and most stacks of it do."""
    for stacks in views or both_views():
        assert_share(stacks, lambda stack: frames_of(stack)[-len(chain):] == chain
                     and TRUNCATED not in stack, 0.95,
                     among=lambda stack: chain[-1] in frames_of(stack))


def java_frames(stack):
    return [frame for frame in stack if frame.startswith("KnownStacks.")]


def assert_java_is_named():
    views = both_views()
    assert_chain(java_frames, JAVA_CHAIN, views)
    for stacks in views:
        assert_share(stacks, java_frames, 0.9, among=lambda stack: "JavaMain" in stack
                     and "jni_CallStaticVoidMethod" in stack or TRUNCATED in stack)


def node_frames(stack):
    return [frame.split()[0] for frame in stack
            if f" {SCRIPT}:" in frame or frame.startswith("wasm_")]


def assert_node_is_named():
    views = both_views()
    assert_chain(node_frames, ["main", "outer", "middle", "leaf"], views)
    assert_chain(node_frames, ["main", "outer", "wasm_outer", "wasm_leaf"], views)


def python_frames(stack):
    return [frame.split(":")[2] for frame in stack if frame.endswith(f":{PYTHON_SCRIPT}")]


def assert_python_is_named():
    def is_at_work(stack):
        """On a busy machine, samples gather where main() reads the clock and is preempted."""
        return python_frames(stack) and "clock_gettime" not in stack

    for stacks in both_views():
        assert_share(stacks, lambda stack: "_start" in stack and python_frames(stack) ==
                     ["<module>", "main", "outer", "Worker.middle", "leaf"], 0.95,
                     among=lambda stack: is_at_work(stack) or TRUNCATED in stack)


def test_java_with_injected_settings_keeps_the_users_options_and_leaves_nothing(monkeypatch):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Xss2m")
    result = mixprof(*RECORD, "--inject", "java", "--", *with_pid("java", *java_program(), 1000))
    assert result.stdout == "ready\ndone\n"
    assert re.search("Picked up JAVA_TOOL_OPTIONS: .*PreserveFramePointer.* -Xss2m\n",
                     result.stderr)
    assert_java_is_named()
    assert not perf_map().exists()


def test_attaching_to_a_jvm_as_it_starts_does_no_harm():
    with background("java", *java_program(), 300, stdout=subprocess.PIPE, text=True) as process:
        mixprof(*RECORD, "-p", process.pid)
        assert process.wait() == 0
        assert process.stdout.read() == "ready\ndone\n"
    assert not perf_map(process.pid).exists()


@pytest.mark.parametrize("record", [RECORD, INJECT], ids=["read", "injected"])
def test_launched_node_names_javascript_and_webassembly_and_leaves_nothing(record):
    mixprof(*record, "--", *with_pid(*NODE, SCRIPT, 1000))
    assert_node_is_named()
    assert not perf_map().exists() and not list(Path().glob("isolate-*"))


def test_node_in_a_read_only_folder_keeps_its_output_clean():
    read_only = 'mkdir -p here && mount -t tmpfs -o ro none here && cd here && exec "$@"'
    record = ("unshare", "-m", "sh", "-c", read_only, "-", MIXPROF, *INJECT, "-o", "../perf.data")
    result = run(*record, "--", "env", *NODE, SCRIPT, 200)
    assert result.stdout == "ready\n"
    assert "a folder that it can write to" in result.stderr
    assert run(*record, "--", *NODE, SCRIPT, 1000).stdout == "ready\n"
    assert_node_is_named()
    assert not perf_map(perf_samples()[0].pid).exists()


def test_node_in_a_sandbox_with_a_read_only_tmp_is_named_and_unharmed():
    inside = 'mount --rbind /tmp /tmp && mount -o remount,ro,bind /tmp && exec "$@"'
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        mixprof(*INJECT, "-o", Path("perf.data").resolve(), "--", "unshare", "-mpf", "sh", "-c",
                inside, "-", *NODE, SCRIPT, 1000, cwd=folder)
        assert not os.listdir(folder)
    assert_node_is_named()


def test_a_running_nodes_own_map_is_used_and_kept():
    with running(*NODE, "--perf-basic-prof", NATIVE_STACK, SCRIPT, 60000) as process:
        attach(process, 0.8)
        assert perf_map(process.pid).exists()
    assert_node_is_named()


def test_a_running_nodes_own_jitdump_is_used_and_kept():
    with running(*NODE, "--perf-prof", NATIVE_STACK, SCRIPT, 2000) as process:
        # Node holds the end of its jitdump back until it exits.
        mixprof(*RECORD, "-p", process.pid)
        assert Path(f"jit-{process.pid}.dump").exists()
    assert_node_is_named()


@pytest.mark.sanitized
def test_a_running_node_needs_no_flags():
    with running(*NODE, SCRIPT, 60000) as process:
        assert "--perf-basic-prof" not in attach(process)
    assert_node_is_named()


@pytest.mark.parametrize("how", [(), ("fork",)])
@pytest.mark.sanitized
def test_launched_python_names_its_functions_and_leaves_nothing(how):
    mixprof(*RECORD, "--", installed.python_313(), PYTHON_SCRIPT, 700, *how)
    assert_python_is_named()
    for pid in set(run("perf", "script", "-G", "-F", "pid").stdout.split()):
        assert not perf_map(pid).exists()


def test_a_running_python_with_a_map_is_named():
    with running(installed.python_313(), "-X", "perf", PYTHON_SCRIPT, 60000) as process:
        attach(process)
        assert perf_map(process.pid).exists()
    assert_python_is_named()


def test_pythons_own_jitdump_is_used_and_kept():
    mixprof(*RECORD, "--", *with_pid(installed.python_313(), "-X", "perf_jit", PYTHON_SCRIPT, 500))
    Path(f"/tmp/jit-{Path('pid').read_text().strip()}.dump").unlink()
    assert_python_is_named()


def test_without_bpf_a_launched_python_is_named_by_its_map():
    command = with_pid(installed.python_313(), PYTHON_SCRIPT, 500)
    mixprof(*RECORD, "--unwind", "copy", "--", *command)
    assert_python_is_named()
    assert not perf_map().exists()


@pytest.mark.parametrize("prefix, flags", [((), ("-X", "perf")),
                                           (("env", "PYTHONPERFSUPPORT=1"), ())])
def test_a_map_that_the_user_asked_for_is_kept(prefix, flags):
    mixprof(*INJECT, "--", *with_pid(*prefix, installed.python_313(), *flags, PYTHON_SCRIPT, 500))
    perf_map().unlink()


@pytest.mark.parametrize("setting", [
    "NODE_OPTIONS=--perf-basic-prof", 'NODE_OPTIONS="$NODE_OPTIONS --perf-basic-prof"',
    f'NODE_OPTIONS="--perf-basic-prof {NATIVE_STACK}"'])
def test_a_map_that_a_script_asked_for_is_kept(setting):
    Path("start").write_text(f'export {setting}\nexec "$@"\n')
    mixprof(*INJECT, "--", *with_pid("sh", "start", *NODE, SCRIPT, 100))
    perf_map().unlink()


def test_a_nested_run_adds_no_setting_twice_and_leaves_nothing():
    show = 'printenv NODE_OPTIONS MIXPROF_SETTINGS; exec "$@"'
    result = mixprof(*INJECT, "-o", "outer.data", "--", MIXPROF, *INJECT, "--", "sh", "-c", show,
                     "-", *with_pid(*NODE, SCRIPT, 1000))
    options, settings = result.stdout.splitlines()[:2]
    assert options == f"{NATIVE_STACK} --perf-basic-prof"
    assert settings.split(";").count(f"NODE_OPTIONS={options}") == 1
    assert_node_is_named()
    assert not perf_map().exists()


def test_nodes_own_arguments_are_not_taken_for_a_sandbox():
    show = "console.log(process.env.NODE_OPTIONS)"
    assert "--perf-basic-prof" in mixprof(*INJECT, "--", *NODE, "-e", show, "chroot.js").stdout


def test_a_map_that_mixprof_caused_gives_back_its_space():
    script = """if True:
        import os, time
        for number in range(2000):
            exec(compile("pass", f"{number:050000}", "exec"))
        end = time.monotonic() + 60
        while (usage := os.stat(f"/tmp/perf-{os.getpid()}.map")).st_blocks * 512 > 64 << 20:
            assert time.monotonic() < end
        print(usage.st_size)"""
    assert int(mixprof(*INJECT, "--", installed.python_313(), "-c", script).stdout) > 10**8


def test_short_scripts_leave_nothing():
    script = f"for i in 1 2 3; do {installed.python_313()} -c pass & echo $!; node -e 0 & echo $!;"
    pids = mixprof(*INJECT, "--", "sh", "-c", script + "wait; done").stdout.split()
    assert len(pids) == 6 and not any(perf_map(pid).exists() for pid in pids)
    assert not list(Path().glob("isolate-*"))


def test_the_sessions_folder_goes_with_it():
    environment = mixprof(*RECORD, "--inject", "mono,dotnet", "--", "env").stdout
    folders = re.findall(r"/[\w/.-]*/mixprof-\w{6}(?=/)", environment)
    assert folders and not any(map(os.path.exists, folders))


def test_env_prints_settings_for_a_shell_and_for_systemd(monkeypatch):
    theirs = '--title="a $b 5%"'
    monkeypatch.setenv("NODE_OPTIONS", theirs)
    wanted = f"{theirs} --perf-basic-prof --interpreted-frames-native-stack"
    shell = mixprof("env", "--format", "shell", "node").stdout
    assert run("sh", "-c", f"unset NODE_OPTIONS; {shell} printenv NODE_OPTIONS").stdout == \
        wanted + "\n"
    escaped = wanted.replace('"', r"\x22").replace("%", "%%")
    assert mixprof("env", "--format", "systemd", "node").stdout == \
        f'[Service]\nEnvironment="NODE_OPTIONS={escaped}"\n'
    assert mixprof("env", "python").stdout == "PYTHONPERFSUPPORT=1\n"
    assert "MONO_ENV_OPTIONS=" in mixprof("env").stdout
    assert mixprof("env", "cobol", check=False).returncode == 2
