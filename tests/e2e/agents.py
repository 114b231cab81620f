"""Runs `mixprof agent` in the test's folder, on processes in a cgroup of the test's own."""

import contextlib
import os
import re
import ssl
import subprocess
import urllib.request
import uuid
from pathlib import Path

from harness import MIXPROF, background, build_native, run, summary, wait_until

ACCEPTED, REFUSED, DROPPED = (f'pushes_total{{result="{result}"}}'
                              for result in ("accepted", "refused", "dropped"))
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def without_proxies():
    return {name: value for name, value in os.environ.items()
            if not name.lower().endswith("_proxy") and not name.startswith("OTEL_EXPORTER_")}


def recordings(folder="out"):
    return sorted(Path(folder).glob("mixprof-*Z.data"))


def spooled(folder="out"):
    return sorted(Path(folder).glob("spool/*.push"))


class Agent:
    def __init__(self, process, log_path):
        self.process, self.log_path = process, log_path

    def log(self):
        return self.log_path.read_text()

    def url(self):
        return re.search(r"serving (\S+)", self.log())[1]

    def metrics(self):
        with DIRECT.open(self.url(), timeout=60) as answer:
            lines = answer.read().decode().splitlines()
        return {name.removeprefix("mixprof_"): float(value)
                for name, value in (line.split() for line in lines if line[0] != "#")}

    def wait_for(self, metric, more):
        """Waits until the metric has grown by that much."""
        goal = self.metrics()[metric] + more
        wait_until(lambda: self.metrics()[metric] >= goal)

    def stop(self):
        """Returns how many samples it says were written and lost."""
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log()
        return tuple(map(int, re.search(r"(\d+) samples written and (\d+)", self.log()).groups()))


@contextlib.contextmanager
def agent(*flags, folder="out", launcher=(), **settings):
    log_path = Path(f"agent-{uuid.uuid4().hex[:8]}.log")
    command = (*launcher, MIXPROF, "agent", "--dir", folder, "--listen", "127.0.0.1:0",
               "--interval", "500ms", "--max-cpu", 100, *flags)
    with open(log_path, "w") as log, background(
            *command, stderr=log, stdout=subprocess.DEVNULL,
            env={**without_proxies(), **settings}) as process:
        running = Agent(process, log_path)
        try:
            wait_until(lambda: "recording to" in running.log() or process.poll() is not None)
            assert "recording to" in running.log()
            yield running
        finally:
            print(running.log())


class Cgroup:
    def __init__(self):
        mount = run("findmnt", "-nt", "cgroup2", "-o", "TARGET").stdout.split()[0]
        self.name = f"/mixprof-test-{uuid.uuid4().hex[:8]}"
        self.path = Path(mount + self.name)
        self.stack = contextlib.ExitStack()

    def __enter__(self):
        self.path.mkdir()
        return self

    def __exit__(self, *failure):
        self.stack.close()
        for folder, _, _ in os.walk(self.path, topdown=False):
            os.rmdir(folder)

    def start(self, *command, under=".", is_announced=False, **settings):
        """Runs a command inside until the end. An announced one first prints "ready"."""
        (self.path / under).mkdir(parents=True, exist_ok=True)
        process = self.stack.enter_context(background(
            "sh", "-c", 'echo $$ >"$0" && exec "$@"', self.path / under / "cgroup.procs", *command,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
            env={**os.environ, "TMPDIR": os.getcwd(), **settings}))
        assert not is_announced or process.stdout.readline() == "ready\n"
        return process


@contextlib.contextmanager
def small_disk(size):
    Path("disk").mkdir()
    run("mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", "disk")
    try:
        yield Path("disk")
    finally:
        run("umount", "--lazy", "disk")


def fill(path):
    with open(path, "wb", buffering=0) as file, contextlib.suppress(OSError):
        while True:
            file.write(bytes(4096))


def serve_tagged_requests(cgroup, count, text, **settings):
    """Runs tagged_faults.c to its end, once an agent is reading its labels."""
    process = cgroup.start(build_native("tagged_faults.c"), 600, count, text, **settings)
    wait_until(lambda: any("note" in row["labels"] for row in summary("out").get("label_sets", ())))
    Path("go").touch()
    assert process.wait() == 0


def make_certificate(name):
    run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
        "-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1",
        "-keyout", f"{name}.key", "-out", f"{name}.pem")


def mutual_tls():
    """Writes server.pem and client.pem with their keys, and returns the server's context."""
    make_certificate("server")
    make_certificate("client")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile="client.pem")
    context.load_cert_chain("server.pem", "server.key")
    context.verify_mode = ssl.CERT_REQUIRED
    return context
