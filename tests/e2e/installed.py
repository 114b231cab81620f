"""Finds what the install scripts provide, and compiles C# for .NET without NuGet."""

import functools
import json
import os
import re
from pathlib import Path

import pytest

from conditions import THOROUGH, needs
from harness import WORKLOADS, _built_path, run

# Resolved now, because each test gets a HOME of its own.
FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mixprof-tests"
DOTNET_VERSIONS = (8, 9, 10) if THOROUGH else (8, 10)


def _find(name, relative, script="install-runtimes"):
    if not (FOLDER / name / ".installed").exists():
        if script == "install-runtimes" and os.environ.get("CI") != "true":
            needs("micromamba")
        pytest.fail(f"{name} is not installed; run scripts/{script}")
    return FOLDER / name / relative


def versions(runtime):
    """The names in tests/runtimes.txt that this run tests, such as "ruby3.1" for "ruby"."""
    rows = map(str.split, (WORKLOADS.parent / "runtimes.txt").read_text().splitlines())
    return [row[0] for row in rows
            if row and re.match(runtime + r"\d", row[0]) and (THOROUGH or len(row) == 1)]


def program(name, command):
    return _find(name, f"bin/{command}")


def dotnet(version=10):
    return _find(f"dotnet{version}", "lib/dotnet/dotnet")


def mono_612():
    return _find("mono6.12", "bin/mono")


def python_313():
    return _find("python3.13", "bin/python3.13")


def samply():
    return _find("samply", "bin/samply")


def pprof():
    return _find("pprof", "pprof", "install-viewers")


def speedscope_schema():
    return _find("speedscope", "file-format-schema.json", "install-viewers")


def hotspot_parser():
    return _find("hotspot", "hotspot-perfparser", "install-viewers")


def prometheus(program="prometheus"):
    return _find("prometheus", program, "install-viewers")


def containerd_seccomp():
    return _find("containerd", "seccomp", "install-viewers")


def csc():
    """The command that runs the Roslyn compiler."""
    return [dotnet(10), next(dotnet(10).parent.glob("sdk/*/Roslyn/bincore/csc.dll"))]


def csc_references(version, framework="Microsoft.NETCore.App"):
    """Flags that compile against a runtime's own assemblies, so that it needs no SDK."""
    shared = dotnet(version).parent / "shared"
    return [f"-r:{path}" for name in sorted({"Microsoft.NETCore.App", framework})
            for path in sorted(shared.glob(f"{name}/*/*.dll"))]


@functools.lru_cache(maxsize=None)
def build_dotnet(name, version, *flags, framework="Microsoft.NETCore.App"):
    """Compiles tests/workloads/NAME and returns the command that runs it, as a tuple."""
    references = csc_references(version, framework)
    output = _built_path(WORKLOADS / name, (references, flags), ".dll")
    config = output.with_suffix(".runtimeconfig.json")
    if not config.exists():
        run(*csc(), "-nologo", "-optimize+", "-unsafe", "-define:NET", *references, *flags,
            WORKLOADS / name, f"-out:{output}")
        config.write_text(json.dumps({"runtimeOptions": {
            "framework": {"name": framework, "version": f"{version}.0.0"},
            "configProperties": {"System.Globalization.Invariant": True},
        }}))
    return dotnet(version), output
