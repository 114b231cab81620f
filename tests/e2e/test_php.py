"""PHP's functions, read from the memory of a process that is already running."""

import collections
import os
import re
import shutil
import socket
import struct
import threading
from pathlib import Path

import pytest

import installed
import passive
from agents import Cgroup
from attaching import attach
from harness import (WORKLOADS, assert_share, build_native, mixprof_stacks, run,
                     wait_until)

SCRIPT = WORKLOADS / "known_stacks.php"
VERSIONS = [*installed.versions("php"), "debian"]
STACKS = {
    "chain": ("Chain::outer", "Chain::middle", "spin"),
    "callback": ("array_map", "zend_call_function", "sorts", "usort", "zend_call_function",
                 "compare", "spin"),
    "generator": ("gather", "relay", "zend_generator_resume", "produce", "spin"),
    "deep": ("descend",) * 500 + ("spin",),
}


def php(version, jit=None, command="php"):
    """The command that runs it, with opcache and that kind of JIT if one is named."""
    program = (shutil.which(command) if version == "debian"
               else installed.program(version, command))
    settings = ["opcache.enable=0"]
    if jit:
        settings = ["opcache.enable_cli=1", "opcache.file_update_protection=0",
                    "opcache.optimization_level=0x7ffe3fff",  # no inlining of small functions
                    f"opcache.jit={jit}", "opcache.jit_buffer_size=16M"]
        if "OPcache" not in run(program, "-n", "-v").stdout:
            settings.append("zend_extension=opcache")
    return [program, "-n", *(f"-d{setting}" for setting in settings)]


def php_stacks(*c_functions):
    """Stock perf's stacks, without the frames of generated code."""
    stacks = collections.Counter()
    for stack, count in passive.managed_stacks(also=c_functions).items():
        stacks[tuple(name for name in stack if not name.endswith(" jit]"))] += count
    return stacks


@pytest.mark.parametrize("jit", [None, "tracing", "function"])
@pytest.mark.parametrize("version", VERSIONS)
def test_stacks_are_whole_with_c_frames_in_their_places(version, jit):
    passive.sample(*php(version, jit), SCRIPT, *STACKS, seconds=0.5)
    stacks = php_stacks("zend_call_function", "zend_generator_resume")
    right = {("{main}", case, *frames) for case, frames in STACKS.items()}
    assert right <= set(stacks)
    assert_share(stacks, right.__contains__, 0.99, lambda stack: "spin" in stack)
    assert_share(stacks, lambda stack: stack[:1] == ("{main}",), 0.99)
    raw = mixprof_stacks("perf.data", "--raw-frames")
    assert_share(raw, lambda stack: ("[php jit]" in stack) == bool(jit), 0.9)
    assert_share(mixprof_stacks(), lambda stack: not {"execute_ex", "[php jit]"} & set(stack), 0.99)


@pytest.mark.parametrize("version", VERSIONS[-2:])
def test_fibers_and_compiled_patterns_have_their_callers(version):
    passive.sample(*php(version), SCRIPT, "fiber", "pattern", seconds=0.5)
    stacks = php_stacks()
    right = {("{main}", "fiber", "Fiber::start", "task", "spin"),
             ("{main}", "pattern", "preg_match_all")}
    assert right <= set(stacks)
    assert_share(stacks, right.__contains__, 0.99, lambda stack: "spin" in stack)
    assert_share(stacks, lambda stack: "[truncated]" not in stack, 0.98)
    assert_share(mixprof_stacks(), lambda stack: "[pcre jit]" in stack, 0.7,
                 lambda stack: "pattern" in stack, minimum=20)


def test_frames_have_their_lines():
    passive.sample(*php("debian"), SCRIPT, "chain", seconds=0.3)
    passive.assert_lines(SCRIPT, "// spin", "// middle")


@pytest.mark.parametrize("version", VERSIONS[-2:])
def test_a_closure_is_not_taken_for_an_earlier_one_at_its_address(version):
    passive.sample(*php(version), SCRIPT, "churn", seconds=0.7)

    def is_right(stack):
        line = re.fullmatch(r"\{closure:.*:(\d+)\}", stack[-2])
        return line and stack[-4] == ("even", "odd")[int(line[1]) % 2]

    assert_share(php_stacks(), is_right, 0.999, lambda stack: "spin" in stack)


def fastcgi_request(path, script):
    def record(kind, content):
        return struct.pack(">BBHHBx", 1, kind, 1, len(content), 0) + content

    name, value = b"SCRIPT_FILENAME", os.fsencode(script)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(path)
        connection.sendall(
            record(1, struct.pack(">HB5x", 1, 0))
            + record(4, struct.pack(">II", len(name) | 1 << 31, len(value) | 1 << 31)
                     + name + value) + record(4, b"") + record(5, b""))
        while connection.recv(4096):
            pass


@pytest.mark.parametrize("jit", [None, "tracing"])
def test_a_servers_workers_keep_the_functions_of_each_request_apart(jit):
    """Without opcache, both pages' functions have the same addresses."""
    for page in "ab":
        Path(f"{page}.php").write_text(f"""<?php
            function {page}_inner() {{ for ($i = $n = 0; $i < 300000; $i++) $n = $n % 77 + $i; }}
            function {page}_outer() {{ {page}_inner(); }}
            {page}_outer();""")
    is_done = threading.Event()

    def request_pages():
        while not is_done.is_set():
            for page in "aab":
                fastcgi_request("php.socket", Path(f"{page}.php").resolve())

    with Cgroup() as cgroup:
        server = cgroup.start("setsid", *php("php8.5", jit, "php-cgi"), "-b", "php.socket",
                              PHP_FCGI_CHILDREN="2", PHP_FCGI_MAX_REQUESTS="0")
        children = Path(f"/proc/{server.pid}/task/{server.pid}/children")
        wait_until(lambda: len(children.read_text().split()) == 2)
        client = threading.Thread(target=request_pages)
        client.start()
        try:
            attach(int(children.read_text().split()[0]), 0.4, "-G", cgroup.name)
        finally:
            is_done.set()
            client.join()
            server.terminate()
            wait_until(lambda: not (cgroup.path / "cgroup.procs").read_text())
    stacks = php_stacks()
    right = {("{main}", f"{page}_outer", f"{page}_inner") for page in "ab"}
    assert right <= set(stacks)
    assert_share(stacks, right.__contains__, 0.999, lambda stack: len(stack) > 2)
    assert_share(stacks, lambda stack: "[truncated]" not in stack, 0.98)


def test_an_application_is_whole_and_named():
    passive.sample("sh", "-c", 'echo ready; exec "$@" >/dev/null', "sh", "php",
                   "-dopcache.enable_cli=1", "-dopcache.jit=tracing",
                   "-dopcache.jit_buffer_size=64M", shutil.which("phpcs"), "-q",
                   "--standard=PSR12", "/usr/share/php/PHP/CodeSniffer/src", seconds=3)
    passive.assert_whole_and_named("PHP_CodeSniffer\\Runner::runPHPCS")
    assert any("opcache.so+" in "".join(stack)
               for stack in mixprof_stacks("perf.data", "--raw-frames"))
    assert_share(mixprof_stacks(), lambda stack: "opcache.so+" not in "".join(stack), 1,
                 lambda stack: "{main}" in stack)


def test_a_thread_safe_build_gives_each_thread_its_own_stack():
    passive.sample(build_native("php_thread_safe.c", "-rdynamic"), seconds=0.4)
    stacks = php_stacks()
    right = {("first",), ("second",)}
    assert right <= set(stacks)
    assert_share(stacks, right.__contains__, 0.99, bool)


def test_an_unknown_version_gets_one_message_and_no_names():
    program = Path("php")
    program.write_bytes(Path(php("debian")[0]).read_bytes().replace(b"Engine v4.", b"Engine v5."))
    program.chmod(0o755)
    log = passive.sample("./php", "-n", SCRIPT, "chain", seconds=0.3)
    assert log.count("only PHP 8.0 to 8.5 are known") == 1
    assert_share(php_stacks(), lambda stack: not stack, 1)


@pytest.mark.parametrize("damage", ["length", "function", "cycle"])
def test_damaged_frames_get_no_wrong_name(damage):
    program = php("debian")
    with Cgroup() as cgroup:
        process = cgroup.start(*program, SCRIPT, "damaged", is_announced=True)
        assert process.stdout.readline() == "stuck\n"
        base = int(Path(f"/proc/{process.pid}/maps").read_text().partition("-")[0], 16)
        symbol = re.search(r"(\w+) B executor_globals", run("nm", "-D", program[0]).stdout)
        with open(f"/proc/{process.pid}/mem", "r+b", buffering=0) as memory:
            def word(address):
                return struct.unpack("Q", os.pread(memory.fileno(), 8, address))[0]

            top = word(base + int(symbol[1], 16) + 488)
            victim = word(top + 48)
            address, value = {"length": (word(word(victim + 24) + 8) + 16, 1 << 60),
                              "function": (victim + 24, top), "cycle": (victim + 48, top)}[damage]
            os.pwrite(memory.fileno(), struct.pack("Q", value), address)
        attach(process.pid, 0.3, "-G", cgroup.name)
    stacks = php_stacks()
    if damage == "cycle":
        assert_share(stacks, lambda stack: set(stack) == {"[truncated]", "victim", "stuck"}, 0.95,
                     minimum=10)
    else:
        assert_share(stacks, lambda stack: stack == ("{main}", "damaged", "[unknown]", "stuck"),
                     0.95)
