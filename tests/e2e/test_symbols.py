"""Names of native code: right, or else a module and an offset."""

import collections
import contextlib
import ctypes
import fcntl
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
import urllib.request
from pathlib import Path

import pytest

import passive
from harness import (MIXPROF, ROOT, TRUNCATED, assert_share, background, both_views, build_native,
                     mixprof, mixprof_stacks, parse_perf_script, perf_samples, run, summary,
                     wait_until)

RECORD = ("record", "-e", "cpu-clock", "-F", 4999)
ROUNDS = 100_000_000
LOCALS = {"first_local", "second_local"}
NAMED = ("main", "first_exported", "first_local")
CLONE_NEWNET, SIOCSIFFLAGS, IFF_UP = 0x40000000, 0x8914, 1

Frame = collections.namedtuple("Frame", "offset name path line")


def record(*command):
    mixprof(*RECORD, "--", *command, stdin=subprocess.DEVNULL)


def record_with_perf(*command):
    run("perf", *RECORD, "-o", "perf.data", "--no-buildid-cache", "--no-bpf-event",
        "--call-graph", "dwarf,2048", *command, stdin=subprocess.DEVNULL)


def versioned(version="first", *flags):
    return build_native("versioned.c", f"-DVERSION={version}", *flags)


def install(source, name="program"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(source, name)).resolve()


def build_id(path):
    return re.search(r"Build ID: (\w+)", run("readelf", "-n", path).stdout)[1]


def by_build_id(folder, path, ending):
    name = build_id(path)
    place = Path(folder, ".build-id", name[:2], name[2:] + ending)
    place.parent.mkdir(parents=True, exist_ok=True)
    return place


def split(source):
    """A stripped copy, and its debug file where nothing will look."""
    program = install(source)
    run("objcopy", "--only-keep-debug", program, "hidden")
    run("strip", program)
    return program, Path("hidden")


def assert_named(views, names=NAMED):
    for stacks in views:
        assert_share(stacks, lambda stack: any(stack[i:i + len(names)] == names
                                               for i in range(len(stack))), 0.8)


def frames_in(path, *flags):
    """The distinct addresses of a file in `mixprof script`, each with its inlined calls first."""
    text = mixprof("script", "-F", "ip,sym,dso,srcline", *flags).stdout
    found, group = {}, []
    for offset, name, module, line in re.findall(
            r"^\t *(\w+) (.*) \((.*)\)\n(?:  (\S+:\d+)\n)?", text, re.M):
        group.append(Frame(int(offset, 16), name, module, line))
        if module != "inlined":
            if module == str(path):
                found[group[0].offset] = group
            group = []
    return found


def addr2line(path, offsets, tool="addr2line"):
    """For each file offset, its (function, "file:line") pairs, innermost first."""
    segments = [[int(field, 16) for field in fields] for fields in re.findall(
        r"LOAD +(\w+) (\w+) \w+ (\w+)", run("readelf", "-lW", path).stdout)]
    addresses = [hex(offset - start + address) for offset in offsets
                 for start, address, size in segments if start <= offset < start + size]
    text = run(tool, "-afie", path, input="\n".join(addresses) + "\n").stdout
    # perf's way to demangle leaves out parameters.
    answers = re.split(r"^0x\w+\n", run("c++filt", "-pi", input=text).stdout, flags=re.M)[1:]
    assert len(answers) == len(offsets)
    return {offset: re.findall(r"(.*)\n(?:.*/)?(\S+).*\n", answer.replace(":?", ":0"))
            for offset, answer in zip(offsets, answers)}


LINKS = {
    "bfd": ("-fuse-ld=bfd",),
    "gold": ("-fuse-ld=gold",),
    "lld": ("-fuse-ld=lld",),
    "not PIE": ("-no-pie",),
    "lld and not PIE": ("-no-pie", "-fuse-ld=lld"),
    "static": ("-static",),
    "static PIE": ("-static-pie",),
    "first segment not at 0": ("-Wl,-Ttext-segment=0x7654000",),
    "text far from its offset": ("-fuse-ld=lld", "-Wl,--section-start=.text=0x345678"),
    "no build-id": ("-Wl,--build-id=none",),
    "long build-id": ("-Wl,--build-id=0x" + "5a" * 32,),
}


@pytest.mark.parametrize("link", LINKS)
def test_names_are_those_of_addr2line(link):
    program = versioned("first", *LINKS[link])
    record(program, ROUNDS)
    assert_named(both_views())
    frames = frames_in(program)
    truth = addr2line(program, list(frames))
    own = [offset for offset in frames if truth[offset][-1][0] in NAMED]
    assert len(own) >= len(NAMED)
    for offset in own:
        assert (frames[offset][0].name, frames[offset][0].line) == (
            truth[offset][-1][0], truth[offset][0][1])


@pytest.mark.parametrize("flags", [(), ("-Wl,--build-id=none",)], ids=["build-id", "checksum"])
@pytest.mark.parametrize("folder", [".", ".debug"])
@pytest.mark.sanitized
def test_a_debuglink_leads_to_the_names(folder, flags):
    program, debug = split(versioned("first", *flags))
    run("objcopy", f"--add-gnu-debuglink={install(debug, f'{folder}/program.debug')}", program)
    record(program, ROUNDS)
    assert_named(both_views())


@pytest.mark.parametrize("flags", [(), ("-Wl,--build-id=none",)], ids=["build-id", "checksum"])
def test_the_debug_file_of_another_build_is_refused(flags):
    program, debug = split(versioned("first", *flags))
    run("objcopy", f"--add-gnu-debuglink={debug}", program)
    run("objcopy", "--only-keep-debug", versioned("second", *flags), debug)
    record(program, ROUNDS)
    assert_share(mixprof_stacks(), lambda stack: "second" not in "".join(stack), 1)
    assert summary()["unnamed"] > 50


def test_the_systems_debug_files_are_found_by_build_id():
    record(versioned(), ROUNDS)
    # Only libc6-dbg has the first of these.
    assert_named(both_views(), ("__libc_start_call_main", *NAMED))


def test_mini_debug_info_is_merged_with_dynamic_symbols():
    program, debug = split(versioned("first", "-rdynamic"))
    run("objcopy", "-S", "--keep-symbol=first_local", debug, "mini")
    run("xz", "mini")
    run("objcopy", "--add-section", ".gnu_debugdata=mini.xz", program)
    record(program, ROUNDS)
    assert_named(both_views())


def test_a_stripped_function_does_not_take_its_neighbours_name():
    whole = versioned("first", "-rdynamic")
    program, _ = split(whole)
    record(program, ROUNDS)
    ours, perfs = both_views()
    assert_named([perfs], ("main", "first_exported", "[unknown]"))
    callees = collections.Counter()
    for stack, count in ours.items():
        if "first_exported" in stack[:-1]:
            callees[stack[stack.index("first_exported") + 1]] += count
    assert sum(callees.values()) >= 0.8 * sum(ours.values())
    offsets = [int(re.fullmatch(r"program\+(0x\w+)", name)[1], 16) for name in callees]
    assert {lines[0][0] for lines in addr2line(whole, offsets).values()} == {"first_local"}


@pytest.mark.parametrize("link", ["lld and not PIE", "static", "no build-id"])
def test_a_function_without_a_name_is_one_row(link):
    whole = build_native("templates.cpp", *LINKS[link], compiler="g++")
    program, _ = split(whole)
    record(program)
    offsets = frames_in(program)
    program.unlink()
    rows = {frame for stack in mixprof_stacks() for frame in stack}
    start, address = (int(field, 16) for field in re.search(
        r"LOAD +(\w+) (\w+) \w+ \w+ \w+ R E", run("readelf", "-lW", whole).stdout).groups())
    most = 0
    for value, size in re.findall(r"^(\w+) (\w+) [TtW] (?:main$|_ZN4shop)",
                                  run("nm", "-S", whole).stdout, re.M):
        first = int(value, 16) - address + start
        inside = {offset for offset in offsets if first <= offset < first + int(size, 16)}
        if inside:
            assert rows & {f"program+{offset:#x}" for offset in inside | {first}} == {
                f"program+{first:#x}"}
        most = max(most, len(inside))
    assert most > 3


def test_the_summary_says_where_coreclrs_symbols_come_from():
    program, _ = split(versioned())
    log = mixprof(*RECORD, "--", program, ROUNDS // 4, stdin=subprocess.DEVNULL).stderr
    assert "debug symbols" in log and "dotnet-symbol" not in log
    log = mixprof(*RECORD, "--", install(program, "libcoreclr.so"), ROUNDS // 4,
                  stdin=subprocess.DEVNULL).stderr
    assert "dotnet-symbol" in log


def test_folded_functions_long_symbols_and_aliases():
    record(build_native("hard_names.cpp", "-ffunction-sections", "-fuse-ld=lld", "-Wl,--icf=all",
                        compiler="clang++"))
    callees = {stack[stack.index("main") + 1] for stack in mixprof_stacks()
               if "main" in stack[:-1]}
    tags = ", ".join(f"shop::Tag<{number}>" for number in range(500))
    assert {"encode | never_runs", f"shop::big<{tags} >", "unlink"} <= callees


@pytest.mark.parametrize("how, link", [("launched", "bfd"), ("running", "lld"),
                                       ("running", "not PIE")])
def test_code_that_moves_to_anonymous_memory_keeps_its_names(how, link):
    program = build_native("moved_text.c", *LINKS[link])
    if how == "launched":
        record(program, "same", 600)
    else:
        passive.sample(program, seconds=0.2)
    for stacks in both_views():
        assert_share(stacks, lambda stack: stack[0] == "_start" and
                     ";main;serve;grind" in ";".join(stack), 0.95)


def test_other_code_in_a_programs_place_does_not_get_its_names():
    passive.sample(build_native("moved_text.c"), "other", seconds=0.2)
    assert_share(mixprof_stacks(), lambda stack: "idle" not in stack, 1)
    assert summary()["unnamed"] > 50


@pytest.mark.parametrize("flags", [(), ("-Wl,--build-id=none",)], ids=["build-id", "inode"])
@pytest.mark.parametrize("change", ["deleted", "replaced", "replaced before recording"])
def test_a_changed_binary_keeps_the_names_that_ran(change, flags):
    program = install(versioned("first", *flags))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    record_command = (MIXPROF, *RECORD, "--", program, 1000 * ROUNDS)
    is_attached = change == "replaced before recording"

    with background(*(record_command[-2:] if is_attached else record_command), **pipes) as process:
        assert process.stdout.readline() == b"started\n"
        program.unlink()
        if change != "deleted":
            install(versioned("second", *flags))
        with (background(MIXPROF, *RECORD, "-p", process.pid) if is_attached
              else contextlib.nullcontext(process)) as recorder:
            wait_until(lambda: os.path.exists("perf.data") and os.path.getsize("perf.data"))
            process.stdin.close()
            # A changed file can be had only from a process that still runs.
            wait_until(lambda: summary()["samples"] > 300)
            recorder.terminate()
            assert recorder.wait() == (0 if is_attached else 128 + signal.SIGTERM)

    for stacks in both_views():
        assert_named([stacks])
        assert_share(stacks, lambda stack: "second" not in "".join(stack), 1)


@pytest.mark.parametrize("flags", [(), ("-Wl,--build-id=none",)], ids=["build-id", "inode"])
def test_a_program_that_is_rebuilt_and_run_again_gets_no_wrong_names(flags):
    script = f"""for turn in 1 2 3; do
        cp $0 program; ln -sf program first; ./first {ROUNDS // 2}
        cp $1 program; ln -sf program second; ./second {ROUNDS // 2}; done"""
    record("sh", "-ec", script, versioned("first", *flags), versioned("second", *flags))
    text = mixprof("script", "-F", "comm,pid,tid,period,event,ip,sym,dso").stdout
    # Without a build-id, stock perf trusts whatever has the path and the inode when it reads.
    for samples in [parse_perf_script(text)] + ([] if flags else [perf_samples()]):
        names = collections.Counter((sample.comm, name.split("_")[0]) for sample in samples
                                    for name in LOCALS & {*sample.stack})
        assert names and all(comm == version for comm, version in names), names


@pytest.mark.parametrize("unwind", ["bpf", "copy"])
@pytest.mark.parametrize("how", ["dlclose", "exec", "pid"])
@pytest.mark.sanitized
def test_a_reused_address_is_named_by_what_was_there(how, unwind):
    libraries = [versioned(version, "-shared", "-fPIC") for version in ("first", "second")]
    turns = mixprof(*RECORD, "--unwind", unwind, "--", build_native("address_reuse.c"), how, 20,
                    *libraries).stdout.splitlines()
    assert len(turns) == 20 and len(set(turns)) == 1, "one pid and one address"

    def is_right(stack):
        return len(set(re.findall("first|second", "".join(stack)))) == 1

    for stacks in both_views():
        assert_share(stacks, is_right, 1, lambda stack: LOCALS & {*stack})
        for version in ("first", "second"):
            assert_share(stacks, lambda stack: stack[0] == "_start" and f"call_{version}" in stack,
                         1, lambda stack: f"{version}_local" in stack and stack[0] != TRUNCATED)
        # The kernel goes on using a closed library's rules until the recorder hears of the next.
        assert_share(stacks, lambda stack: stack[0] != TRUNCATED,
                     0.9 if (how, unwind) == ("dlclose", "bpf") else 0.99)


@pytest.mark.parametrize("is_attached", [False, True])
def test_a_program_in_a_memfd_has_its_names(is_attached):
    memory = os.memfd_create("program")
    os.write(memory, versioned().read_bytes())
    path = f"/proc/{os.getpid()}/fd/{memory}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    if is_attached:
        with background(path, 100 * ROUNDS, **pipes) as process:
            assert process.stdout.readline() == b"started\n"
            process.stdin.close()
            mixprof(*RECORD, "-p", process.pid, "--duration", 0.5)
    else:
        record(path, 5 * ROUNDS)
    os.close(memory)
    assert_named([mixprof_stacks()])


def test_a_recording_leaves_the_mapping_records_of_perf_alone():
    with background(MIXPROF, *RECORD, "-o", "beside.data", "--", "sh", "-c", "echo; read line",
                    stdin=subprocess.PIPE, stdout=subprocess.PIPE) as beside:
        beside.stdout.readline()
        record_with_perf(versioned(), ROUNDS)
    mappings = run("perf", "script", "--show-mmap-events", "-F", "comm").stdout
    assert re.search(rf"MMAP2.* {versioned().stat().st_ino} \d+\]: r-xp {versioned()}", mappings)


def test_cpp_and_rust_names_are_demangled():
    record(build_native("templates.cpp", compiler="g++"))
    ours, perfs = ({name for stack in stacks for name in stack} for stacks in both_views())
    assert {"shop::Cart<long>::total", "shop::Cart<long>::operator+="} <= ours & perfs
    assert {"shop::cart::Cart<T>::total", "<shop::till::Till>::open"} <= ours
    assert not [name for name in ours if name.startswith(("_Z", "_R"))]


def test_the_vdso_has_the_names_that_perf_finds():
    record(build_native("native_stacks.c"), 200, "vdso")
    assert_same_names(lambda module: module == "[vdso]")


def assert_same_names(is_chosen):
    text = mixprof("script", "-F", "comm,pid,tid,period,event,ip,sym,dso").stdout
    pairs = collections.Counter()
    for ours, perfs in zip(parse_perf_script(text), perf_samples(), strict=True):
        pairs.update((name, other) for name, other, module
                     in zip(ours.stack, perfs.stack, ours.modules) if is_chosen(module))
    assert_share(pairs, lambda pair: pair[0] == pair[1], 0.99)


def test_the_kernel_has_the_names_that_perf_finds():
    record("dd", "if=/dev/urandom", "of=/dev/null", "bs=4k", "count=10000")
    assert_same_names(lambda module: module == "[kernel.kallsyms]")
    assert_share(mixprof_stacks(), lambda stack: "vfs_read" in stack, 0.5)


def test_the_kernels_symbols_are_saved_once_and_serve_later_boots():
    def names():
        record("dd", "if=/dev/urandom", "of=/dev/null", "bs=4k", "count=3000")
        return {name for stack in mixprof_stacks() for name in stack}

    def rewrite(move):
        saved.write_text("".join(f"{move(int(line[:16], 16)):016x}{line[16:]}" for line in lines))

    assert "vfs_read" in names()
    saved, = Path(".debug/[kernel.kallsyms]").glob("*/kallsyms")
    assert saved.stat().st_mode & 0o077 == 0
    lines = saved.read_text().replace(" vfs_read\n", " saved_read\n").splitlines(keepends=True)
    rewrite(lambda address: max(address - 0x200000, 0))
    assert {"saved_read", "ksys_read"} <= names()
    # perf saves such a list for a user who may not see addresses.
    rewrite(lambda address: 0)
    assert "vfs_read" in names()
    assert " vfs_read\n" in saved.read_text()


@pytest.mark.thorough
def test_kernel_modules_have_names(tmp_path):
    # The guest reaches this folder through the 9p modules.
    run(ROOT / "scripts/vm-run", "amd64", tmp_path, "sh", "-ec", f"""
        ./{install(MIXPROF, 'mixprof').name} record -e cpu-clock --unwind fp -- \
            dd if=/dev/zero of=file bs=512 count=2000
        grep '\\[9p' /proc/kallsyms >kallsyms""")
    symbols = sorted((int(address, 16), name, module) for address, _, name, module
                     in map(str.split, Path("kallsyms").read_text().splitlines()))
    frames = [frame for frame, in frames_in("[9pnet]").values()]
    assert len(frames) > 3
    for frame in frames:
        start = max(address for address, _, _ in symbols if address <= frame.offset)
        assert (start, frame.name, "[9pnet]") in symbols


# binutils 2.40 misreads the last three.
DWARF = {
    "gcc": ("g++", (), "addr2line"),
    "DWARF 4, compressed": ("g++", ("-gdwarf-4", "-gz"), "addr2line"),
    "LTO": ("g++", ("-flto",), "llvm-addr2line"),
    "clang": ("clang++", (), "llvm-addr2line"),
    "split DWARF": ("clang++", ("-gsplit-dwarf",), "llvm-addr2line"),
}


@pytest.mark.parametrize("build", DWARF)
def test_lines_and_inlines_are_those_of_addr2line(build):
    compiler, flags, tool = DWARF[build]
    program = build_native("templates.cpp", *flags, compiler=compiler)
    record_with_perf(program)
    frames = frames_in(program, "--inline")
    truth = addr2line(program, list(frames), tool)
    assert max(map(len, frames.values())) >= 4

    def is_same(offset):
        ours = [(frame.name, frame.line) for frame in frames[offset]]
        # The outermost name is the ELF symbol's, which other tests check.
        is_right = ours[:-1] == truth[offset][:-1] and ours[-1][1] == truth[offset][-1][1]
        if not is_right:
            print(hex(offset), ours, truth[offset], sep="\n")
        return is_right

    assert all([is_same(offset) for offset in frames if frames[offset][-1].line])
    assert sum(bool(group[-1].line) for group in frames.values()) > 0.9 * len(frames) > 30


@pytest.fixture(params=[record, record_with_perf])
def stripped(request):
    """A recording of a stripped program, and the debug file that nobody has found yet."""
    program, debug = split(versioned())
    request.param(program, ROUNDS)
    assert not any("first_local" in stack for stack in mixprof_stacks())
    return program, debug


def assert_found(program, *flags):
    assert_named([mixprof_stacks("perf.data", *flags)])
    assert any(frame.name == "first_local" and frame.line.startswith("versioned.c:")
               for frame, in frames_in(program, *flags).values())


def test_the_build_id_cache_holds_debug_files(stripped):
    program, debug = stripped
    install(debug, by_build_id(".debug", program, "/debug"))
    assert_found(program)


def test_the_build_id_cache_holds_programs_that_are_gone(stripped):
    program, _ = stripped
    program.unlink()
    run("perf", "buildid-cache", "--add", versioned())
    assert_found(program)


def test_symfs_holds_programs_and_debug_files(stripped):
    program, debug = stripped
    install(debug, by_build_id("root/usr/lib/debug", program, ".debug"))
    install(program, f"root/{program}")
    program.unlink()
    assert_found(program, "--symfs", "root")


@pytest.fixture
def private_loopback():
    """debuginfod listens on every address, so it gets a network with no other."""
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as original:
        assert libc.unshare(CLONE_NEWNET) == 0
        try:
            with socket.socket() as control:
                fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
            yield
        finally:
            assert libc.setns(original.fileno(), CLONE_NEWNET) == 0


def test_debuginfod_serves_programs_and_debug_files(stripped, private_loopback, monkeypatch):
    program, debug = stripped
    install(debug, "served/debug")
    shutil.move(program, "served/program")
    url = "http://127.0.0.1:8002"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", os.path.abspath("downloads"))

    def serves(kind):
        try:
            urllib.request.urlopen(f"{url}/buildid/{build_id('served/debug')}/{kind}").close()
            return True
        except OSError:
            return False

    with background("debuginfod", "-p", 8002, "-d", ":memory:", "-c", 1, "-F", "served",
                    stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        wait_until(lambda: serves("debuginfo") and serves("executable"))
        monkeypatch.setenv("DEBUGINFOD_URLS", url)
        assert_found(program)

    monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", os.path.abspath("empty"))
    assert summary()["unnamed"] > 50, "a server that has gone costs only the names"
