import pytest

from agents import Cgroup


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    """Runs each test in a folder of its own, with its own build-id cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("SUDO_UID", "SUDO_GID", "PERF_BUILDID_DIR", "DEBUGINFOD_URLS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def cgroup():
    with Cgroup() as group:
        yield group
