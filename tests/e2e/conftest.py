import fcntl
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from agents import Cgroup
from conditions import THOROUGH, is_expected_skip, needs

SANITIZER_REPORTS = pytest.StashKey()


def pytest_configure(config):
    """Sends sanitizer reports to files, since a test may ignore both the status and the output."""
    folder = config.stash[SANITIZER_REPORTS] = Path(tempfile.mkdtemp(prefix="mixprof-reports-"))
    config.add_cleanup(lambda: shutil.rmtree(folder))
    # Some tests run mixprof as another user.
    folder.chmod(0o1733)
    for name in ("ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"):
        # handle_abort turns a failed assert() into a report.
        os.environ[name] = (f"log_path={folder}/report:handle_abort=1:print_stacktrace=1:"
                            "allocator_may_return_null=1")


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if THOROUGH or not item.get_closest_marker("thorough")]


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item):
    """Keeps a test marked `alone` from running beside the other workers' tests.

    A fixture could not do this, since those that a module shares are set up before it.
    """
    if not hasattr(item.config, "workerinput") or item.get_closest_marker("guest"):
        yield
        return
    folder = Path(item.config.option.basetemp).parent
    with open(folder / "queue.lock", "w") as queue, open(folder / "machine.lock", "w") as machine:
        # Whoever waits holds the queue, so that it is not overtaken for ever.
        fcntl.flock(queue, fcntl.LOCK_EX)
        fcntl.flock(machine, fcntl.LOCK_EX if item.get_closest_marker("alone") else fcntl.LOCK_SH)
        fcntl.flock(queue, fcntl.LOCK_UN)
        yield


def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        needs(*mark.args)


def fail(report, reason):
    report.longrepr = f"{report.longreprtext}\n{reason}" if report.failed else reason
    report.outcome = "failed"


def refuse_unexpected_skip(report):
    if hasattr(report, "wasxfail"):
        del report.wasxfail
        fail(report, "xfail hides a failure; fix the test or the program")
    elif report.skipped and not is_expected_skip(report.longrepr[2]):
        fail(report, f"{report.longrepr[2]}, which conditions.py does not expect on this machine")


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    refuse_unexpected_skip(report)
    for path in item.config.stash[SANITIZER_REPORTS].iterdir():
        if text := path.read_text(errors="backslashreplace"):
            fail(report, text)
            # A process that still runs may add to it.
            os.truncate(path, 0)


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    refuse_unexpected_skip((yield).get_result())


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    """Runs each test in a folder of its own, with its own build-id cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("SUDO_UID", "SUDO_GID", "PERF_BUILDID_DIR", "DEBUGINFOD_URLS"):
        monkeypatch.delenv(name, raising=False)
    yield
    # 5 MB for each test would add up to gigabytes.
    shutil.rmtree(tmp_path / ".debug/[kernel.kallsyms]", ignore_errors=True)


@pytest.fixture
def cgroup():
    with Cgroup() as group:
        yield group
