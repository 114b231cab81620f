"""Which launched commands get a runtime's settings, and that the others start unchanged."""

import shutil
from pathlib import Path

import pytest

import installed
from harness import MIXPROF, mixprof, run

SHOW_PYTHON = "import os; print(*sorted(map('='.join, os.environ.items())), sep='\\n')"
WITHOUT_BPF = ("record", "--unwind", "copy")
NOTICE = "setting PYTHONPERFSUPPORT for python"


def changed_variables(output):
    return {line.partition("=")[0] for line in output.splitlines()} - {
        line.partition("=")[0] for line in run("env").stdout.splitlines()
    } - {"MIXPROF_SETTINGS", "PWD", "SHLVL", "_", "OLDPWD", "LC_CTYPE"}


@pytest.mark.parametrize("flags", [(), ("--unwind", "copy"), ("--no-inject",)])
def test_a_command_that_names_no_runtime_keeps_its_environment(flags):
    assert mixprof("record", *flags, "--", "env").stdout == run("env").stdout


def test_runtimes_that_can_be_read_keep_their_environment():
    Path("Show.java").write_text("""class Show { public static void main(String[] arguments) {
        System.out.println(new java.util.TreeMap<>(System.getenv())); } }""")
    for command in [(installed.python_313(), "-c", SHOW_PYTHON), ("java", "Show.java"),
                    ("node", "-p", "JSON.stringify([process.env, process.execArgv])")]:
        result = mixprof("record", "--", *command)
        assert result.stdout == run(*command).stdout and "--no-inject" not in result.stderr


def test_python_recurses_as_deep_as_without_mixprof():
    script = """if True:
        import sys, threading
        sys.setrecursionlimit(10**6)
        def dive(depth):
            return depth and dive(depth - 1) + 1
        threading.stack_size(512 << 10)
        threading.Thread(target=lambda: print(dive(100000))).start()"""
    assert mixprof("record", "--", installed.python_313(), "-c", script).stdout == "100000\n"


def test_node_runs_where_a_script_has_made_tmp_read_only():
    Path("start").write_text("mount --rbind /tmp /tmp && mount -o remount,ro,bind /tmp &&\n"
                             "cd /tmp && exec node -p '6 * 7'\n")
    result = run("unshare", "-m", MIXPROF, "record", "--", "unshare", "-m", "sh", "start")
    assert result.stdout == "42\n"


@pytest.mark.parametrize("way", ["itself", "wrapper", "shell text", "script", "#! line", "link"])
@pytest.mark.sanitized
def test_without_bpf_only_the_launched_runtime_gets_settings_with_a_notice(way):
    python = installed.python_313()
    Path("show").write_text(f"#!/usr/bin/env {python}\n{SHOW_PYTHON}\n")
    Path("show").chmod(0o755)
    Path("start").write_text(f"# not for mono\nexec {python} show\n")
    Path("link").symlink_to(python)
    result = mixprof(*WITHOUT_BPF, "--", *{
        "itself": (python, "show", "mono"), "wrapper": ("timeout", 60, python, "show"),
        "shell text": ("sh", "-c", f"true && {python} show"), "script": ("sh", "start"),
        "#! line": ("./show",), "link": ("./link", "show")}[way])
    assert changed_variables(result.stdout) == {"PYTHONPERFSUPPORT"}
    assert result.stderr.count(NOTICE) == 1 and "takes BPF" in result.stderr


def test_no_inject_holds_without_bpf_too():
    result = mixprof(*WITHOUT_BPF, "--no-inject", "--", installed.python_313(), "-c", SHOW_PYTHON)
    assert not changed_variables(result.stdout) and NOTICE not in result.stderr


def test_a_python_that_would_ignore_the_setting_does_not_get_it():
    result = mixprof(*WITHOUT_BPF, "--", installed.program("python3.8", "python3"), "-c",
                     SHOW_PYTHON)
    assert not changed_variables(result.stdout) and NOTICE not in result.stderr


def test_a_jdk_that_is_too_old_to_read_gets_its_settings_with_a_notice():
    Path("bin").mkdir()
    shutil.copy("/usr/bin/env", "bin/java")
    Path("release").write_text('IMPLEMENTOR="Someone"\nJAVA_VERSION="1.8.0_402"\n')
    result = mixprof("record", "--", "bin/java")
    assert changed_variables(result.stdout) == {"JAVA_TOOL_OPTIONS"}
    assert "setting JAVA_TOOL_OPTIONS for java, as this build's" in result.stderr


def test_inject_gives_the_settings_of_just_those_runtimes():
    assert changed_variables(mixprof("record", "--inject", "python,dotnet", "--", "env").stdout) \
        == {"PYTHONPERFSUPPORT", "DOTNET_DiagnosticPorts"}
    for flags in ("cobol", "--", "env"), ("node", "--no-inject", "--", "env"), ("node", "-a"):
        assert mixprof("record", "--inject", *flags, check=False).returncode == 2
