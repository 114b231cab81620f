"""Runs Mono with the hook and no recorder, and reads the hook's files by their documented form."""

import collections
import os
import struct
from pathlib import Path

import installed
from harness import MIXPROF, build_native

HOOK = MIXPROF.parent / "libmono-profiler-mixprof.so"
MCS = Path("/usr/lib/mono/4.5/mcs.exe")
KINDS = ("gc jit thread_start thread_end thread_name domain_load domain_unload context_load "
         "context_unload assembly_load assembly_unload image_load image_unload class_load "
         "class_unload heap_size aot_load counter").split()

Load = collections.namedtuple("Load", "time pid start size name code lines")
Event = collections.namedtuple("Event", "kind tid time extent value name detail")
Header = collections.namedtuple(
    "Header", "magic version size pid generation start_time dropped error dump_error")


def mono_command(version):
    """The words that run an assembly: "6.8", "6.12", "boehm", or "host" for an embedded Mono."""
    if version == "host":
        return [build_native("mono_host.c"), "libmonosgen-2.0.so.1"]
    if version == "6.12":
        return [installed.mono_612()]
    return ["mono-boehm" if version == "boehm" else "mono"]


def large_source(classes):
    Path("Large.cs").write_text("using System.Linq;\n" + "".join(
        f"class C{i} {{ public int F(int[] a) {{ try {{ return a.Where(x => x > {i}).Sum(); }} "
        f"finally {{ System.Console.Write($\"{{a.Length + {i}}}\"); }} }} }}\n"
        for i in range(classes)))
    return "Large.cs"


def hook_environment(options=""):
    return dict(os.environ, MONO_ENV_OPTIONS="--profile=mixprof", LD_LIBRARY_PATH=str(HOOK.parent),
                MIXPROF_MONO=f"folder={Path.cwd()},{options}")


def read_loads(path):
    data = Path(path).read_bytes()
    magic, version, offset = struct.unpack_from("<III", data)
    assert (magic, version) == (0x4A695444, 1)
    loads, lines = [], []
    while offset + 16 <= len(data):
        kind, size, time = struct.unpack_from("<IIQ", data, offset)
        body, offset = data[offset + 16:offset + size], offset + size
        if offset > len(data):
            break
        if kind == 0:
            pid, _, _, start, length, _ = struct.unpack_from("<IIQQQQ", body)
            name, _, code = body[40:].partition(b"\0")
            assert len(code) == length
            loads.append(Load(time, pid, start, length, name.decode(), code, lines))
            lines = []
        else:
            rest = body[16:]
            while rest:
                address, line = struct.unpack_from("<QI", rest)
                file, _, rest = rest[16:].partition(b"\0")
                lines.append((address, line, file.decode()))
    return loads


def read_events(path):
    data = Path(path).read_bytes()
    header = Header(*struct.unpack_from("<8sIIIIQQII", data))
    assert (header.magic, header.version) == (b"MIXPROFM", 1)
    events, offset = [], header.size
    while offset + 40 <= len(data):
        size, form, kind, tid, detail_size, *numbers = struct.unpack_from("<IHHIIQQQ", data, offset)
        name, _, rest = data[offset + 40:offset + size].partition(b"\0")
        offset += size
        if offset <= len(data):
            events.append(Event({1: KINDS[kind], 2: "unload", 3: "next"}[form], tid, *numbers,
                                name.decode(), rest[:detail_size]))
    return header, events


def only(pattern):
    path, = Path().glob(pattern)
    return path
