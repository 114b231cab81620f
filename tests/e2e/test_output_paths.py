"""What root writes, in a folder where another user has planted things."""

import os
import pwd
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

import installed
from harness import MIXPROF, background, build_native, mixprof, run, summary

OTHER = pwd.getpwnam("nobody").pw_uid
UNDER_SUDO = {"SUDO_UID": str(OTHER), "SUDO_GID": str(OTHER)}
RECORD = ("record", "-q", "-o", "{}", "true")
COMMANDS = {
    "record": RECORD,
    "report": ("report", "-q", "--format", "json", "-o", "{}"),
    "diff": ("diff", "-q", "perf.data", "perf.data", "-o", "{}"),
}
each_command = pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)


@pytest.fixture(autouse=True)
def folders():
    mixprof("record", "--max-stack", 2, build_native("sampled.c"), "burn", 0.05)
    os.mkdir("safe")
    Path("safe/victim").write_text("precious")
    os.mkdir("shared")
    os.chown("shared", OTHER, OTHER)
    yield
    assert Path("safe/victim").read_text() == "precious"


def write(command, path, **environment):
    return mixprof(*(word.format(path) for word in command), check=False, timeout=60,
                   env={**os.environ, **environment})


def plant(name, target):
    os.symlink(target, f"shared/{name}")
    os.lchown(f"shared/{name}", OTHER, OTHER)


def assert_refused(result):
    assert result.returncode == 1 and "another user" in result.stderr
    assert os.listdir("safe") == ["victim"]


@each_command
def test_another_users_link_is_refused_in_any_part_of_the_path(command):
    plant("file", "../safe/victim")
    plant("dangling", "../safe/new")
    plant("folder", "../safe")
    plant("device", "/dev/null")
    os.symlink("shared/folder", "mine")
    for path in "file", "dangling", "folder/victim", "folder/new", "device", "../mine/new":
        assert_refused(write(command, f"shared/{path}"))


@each_command
def test_a_planted_fifo_or_device_is_refused(command):
    os.mkfifo("shared/fifo")
    os.chown("shared/fifo", OTHER, OTHER)
    os.mkfifo("fifo")
    os.mknod("device", stat.S_IFCHR | 0o600, os.stat("/dev/null").st_rdev)
    os.symlink(Path("safe/victim").resolve(), "link")
    for name in "fifo", "device", "link":
        os.link(name, f"shared/hard-{name}", follow_symlinks=False)
    for name in os.listdir("shared"):
        assert_refused(write(command, f"shared/{name}"))


@each_command
def test_a_hard_link_is_replaced_and_not_written(command):
    os.link("safe/victim", "shared/out")
    plant("out.old", "../safe/victim")
    assert write(command, "shared/out").returncode == 0
    assert not os.path.samefile("shared/out", "safe/victim")


def test_a_planted_file_does_not_choose_the_owner():
    Path("out").touch()
    os.chown("out", OTHER, OTHER)
    assert write(COMMANDS["report"], "out").returncode == 0
    assert os.stat("out").st_uid == 0


def test_the_agents_folder_and_the_cache_follow_no_planted_link():
    plant("folder", "../safe")
    for path in "shared/folder", "shared/folder/inner":
        assert_refused(write(("agent", "--dir", "{}", "true"), path))
        assert_refused(write(("symbols", "--buildid-dir", "{}"), path))
    plant(".build-id", "../safe")
    assert_refused(write(("symbols", "--buildid-dir", "{}"), "shared"))


def test_a_kept_trace_follows_no_planted_link_and_goes_to_the_sudo_user():
    program = installed.build_dotnet("ClrEvents.cs", installed.DOTNET_VERSIONS[-1])
    plant("trace", "../safe/victim")
    assert "another user" in mixprof("record", "--nettrace", "shared/trace", *program).stderr
    mixprof("record", "--nettrace", "kept", *program, env={**os.environ, **UNDER_SUDO})
    assert os.stat("kept").st_uid == OTHER and os.stat("kept").st_size


@pytest.mark.parametrize("owner", [0, OTHER])
def test_no_folder_is_made_in_another_users_tmpdir(owner):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chown(folder, owner, owner)
        listing = mixprof("record", "--inject", "mono", "ls", folder,
                          env={**os.environ, "TMPDIR": folder}).stdout
    assert ("mixprof-" in listing) == (owner == 0)


@each_command
def test_own_links_and_streams_still_work(command):
    plant("folder", "../safe")
    assert write(command, "shared/folder/new", **UNDER_SUDO).returncode == 0
    assert os.stat("safe/new").st_uid == OTHER and os.stat("safe/new").st_size
    assert write(command, "/dev/null").returncode == 0
    os.symlink("loop", "loop")
    assert "Too many levels" in write(command, "loop").stderr

    line = " ".join(map(str, (MIXPROF, *command)))
    os.mkfifo("fifo")
    with open("from-fifo", "wb") as out, background("cat", "fifo", stdout=out) as reader:
        run("bash", "-c", line.format("fifo"))
        reader.wait(60)
    run("bash", "-c", line.format(">(cat >substituted)") + "; wait $!")
    run("bash", "-c", line.format("/dev/stdout") + " >redirected", stdin=subprocess.DEVNULL)
    run("bash", "-c", line.format("/dev/stdout") + " | cat >piped")
    for name in "from-fifo", "substituted", "redirected", "piped":
        assert os.stat(name).st_size
        assert command != RECORD or summary(name)["events"]


def test_record_moves_its_users_link_aside():
    os.symlink("safe/victim", "out")
    assert write(RECORD, "out").returncode == 0
    assert os.readlink("out.old") == "safe/victim" and not os.path.islink("out")
