"""The record command as a program: statuses, signals, files and refusals."""

import os
import pty
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from conditions import needs
from harness import (BUILD, MIXPROF, background, build_mono, build_native, mixprof, perf_samples,
                     run, summary, wait_until)

NOBODY = pwd.getpwnam("nobody")
AS_NOBODY = ["setpriv", f"--reuid={NOBODY.pw_uid}", f"--regid={NOBODY.pw_gid}", "--clear-groups"]


@pytest.fixture
def public_folder():
    """A copy of the program, in a folder that belongs to nobody."""
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, NOBODY.pw_uid, NOBODY.pw_gid)
        shutil.copy(MIXPROF, folder)
        shutil.copy(BUILD / "libmono-profiler-mixprof.so", folder)
        yield Path(folder)


@pytest.mark.parametrize("script, status", [("exit 0", 0), ("exit 7", 7), ("kill -9 $$", 137)])
def test_the_status_is_the_commands(script, status):
    assert mixprof("record", "sh", "-c", script, check=False).returncode == status
    assert summary()["lost"] == 0


def test_the_command_keeps_its_streams_and_inherits_nothing_else():
    result = mixprof("record", "-g", "--call-graph", "dwarf,8192", "--",
                     "sh", "-c", "cat; ls /proc/$$/fd", input="hello\n")
    assert result.stdout.split() == ["hello", "0", "1", "2"]


@pytest.mark.parametrize("flags, status, words", [
    (["--bogus"], 2, "unknown flag --bogus"),
    (["-F", "fast"], 2, "-F takes a whole number"),
    (["-F", "0"], 2, "-F takes a whole number"),
    (["-F", "99", "-c", "5"], 2, "cannot be used together"),
    (["-C", "3-1"], 2, "not a list of CPUs"),
    (["--unwind", "magic"], 2, "auto, bpf, copy or fp"),
    (["--max-stack", "99999"], 2, "1 to 4096"),
    (["--duration", "-1"], 2, "positive time"),
    (["-m", "9G"], 2, "at most 1G"),
    (["-e", "cylces"], 2, "cycles"),
    (["-p", "4194303"], 1, "no process 4194303"),
    (["-t", "4194303"], 1, "no thread 4194303"),
    (["-C", "8000"], 1, "not online"),
    (["-G", "no/such"], 1, "no cgroup no/such"),
    (["--user", "no-such-user"], 1, "no user named"),
    (["-o", "/no/such/folder/x"], 1, "choose another place with -o"),
    (["-o", "."], 1, "Is a directory"),
])
def test_a_mistake_gets_one_line_before_the_command_starts(flags, status, words):
    result = mixprof("record", *flags, "--", "touch", "ran", check=False)
    assert result.returncode == status
    assert words in result.stderr and result.stderr.count("\n") == 1
    assert os.listdir() == []


def test_a_missing_command_leaves_the_old_recording():
    Path("perf.data").write_text("precious")
    result = mixprof("record", "no-such-command", check=False)
    assert result.returncode == 1 and "not in PATH" in result.stderr
    assert Path("perf.data").read_text() == "precious"


def test_missing_privileges_name_the_setting(public_folder):
    needs("perf_event_paranoid above 0")
    result = run(*AS_NOBODY, "./mixprof", "record", "-a", "touch", "ran", cwd=public_folder,
                 check=False)
    assert result.returncode == 1
    assert "perf_event_paranoid" in result.stderr and result.stderr.count("\n") == 1
    assert not (public_folder / "ran").exists()


def test_an_old_recording_is_kept_and_the_new_one_is_private():
    Path("perf.data").write_text("precious")
    mixprof("record", "true")
    assert Path("perf.data.old").read_text() == "precious"
    assert Path("perf.data").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.sanitized
@pytest.mark.threads
def test_a_signal_finishes_the_file_and_spares_the_target(number):
    with background(build_native("sampled.c"), "burn", 60) as target, \
            background(MIXPROF, "record", "-p", target.pid) as recorder:
        wait_until(lambda: os.path.exists("perf.data") and os.path.getsize("perf.data") > 20000)
        recorder.send_signal(number)
        assert recorder.wait(30) == 0
        assert target.poll() is None
    report = summary()
    assert len(perf_samples()) == report["samples"] == report["selected"] > 0


def test_the_duration_ends_the_command():
    result = mixprof("record", "--duration", "0.3", "--", "sh", "-c", "echo $$; exec sleep 600")
    assert not os.path.exists(f"/proc/{int(result.stdout)}")


def test_a_terminal_shows_progress():
    reader, terminal = pty.openpty()
    subprocess.run([MIXPROF, "record", "sleep", "0.7"], stderr=terminal, check=True)
    assert b"\rrecording: " in os.read(reader, 65536)
    assert "recording: " not in mixprof("record", "sleep", "0.4").stderr


def test_under_sudo_all_that_is_written_is_the_users(public_folder, monkeypatch):
    program = shutil.copy(build_mono("Blocking.cs"), public_folder)
    monkeypatch.chdir(public_folder)
    monkeypatch.setenv("HOME", str(public_folder))
    under_sudo = dict(os.environ, SUDO_UID=str(NOBODY.pw_uid), SUDO_GID=str(NOBODY.pw_gid),
                      PERF_BUILDID_DIR=str(public_folder / ".debug"))
    run("./mixprof", "record", "--off-cpu", "--user", "nobody", "mono", program, env=under_sudo)
    written = [Path("perf.data"), *Path(".debug").rglob("*")]
    assert len(written) > 1 and {path.lstat().st_uid for path in written} == {NOBODY.pw_uid}
    for reader in ["./mixprof", "script"], ["perf", "script"]:
        assert "Blocking:TakeANap ()" in run(*AS_NOBODY, *reader).stdout


def test_the_command_can_run_as_another_user():
    result = mixprof("record", "--user", "nobody", "sh", "-c", "id -u; id -G; echo $HOME")
    assert result.stdout.split() == [str(NOBODY.pw_uid), str(NOBODY.pw_gid), NOBODY.pw_dir]
