"""Profiles for .NET's ahead-of-time compilers, read back by the runtime's own reflection."""

import os
import re
import shutil
from pathlib import Path

import pytest

import dotnet_tools
import installed
import mono_files
from attaching import running
from harness import mixprof, run, summary

PAIR = "Known.Generics Int64 Pair[{0},Int64]({0}, Int64, Int32)"
GENERIC_CODE = {"Known.Box`1[System.Int32] Int64 Visit(Int32)", PAIR.format("Int32"),
                "Known.Box`1[System.__Canon] Int64 Visit(Int32)"}
SPIN = "Known.Work Int64 Spin(Int32)"


def resolve(*folders, version=10, framework="Microsoft.NETCore.App", path="app.mibc"):
    """Each method's group and weight. It fails unless every one resolves."""
    reader = installed.build_dotnet("MibcReader.cs", version, framework=framework)
    rows = [line.split("\t") for line in run(*reader, path, *folders).stdout.splitlines()]
    return {f"{owner} {method}": (group, float(weight)) for group, owner, method, weight in rows}


def export(*flags):
    return mixprof("report", "-q", "-o", "app.mibc", *flags).stderr


def known_stacks(version=10):
    return installed.build_dotnet("KnownStacks.cs", version)


@pytest.mark.sanitized
@pytest.mark.parametrize("version", installed.DOTNET_VERSIONS)
def test_a_recording_gives_generic_instances_and_weights(version):
    command = known_stacks(version)
    mixprof("record", "--nettrace", "a.nettrace", *command, 0.5)
    assert "leaving out" not in export()
    methods = resolve(command[1].parent, version=version)
    assert GENERIC_CODE <= set(methods) and methods[SPIN][0] == "KnownStacks;"
    assert max(methods, key=lambda name: methods[name][1]) == SPIN
    # How much of a short run is start-up depends on the machine's load.
    share = methods[SPIN][1] / sum(weight for _, weight in methods.values())
    export("--cover", int(90 * share))
    assert list(resolve(command[1].parent, version=version)) == [SPIN]
    export("-i", "a.nettrace")
    assert GENERIC_CODE <= set(resolve(command[1].parent, version=version))


def test_inputs_are_merged():
    command = known_stacks()
    for scenario in "plain", "generics":
        mixprof("record", "-o", scenario, *command, 0.1, scenario)
    for inputs in ["plain", "generics"], ["-i", "plain", "-i", "generics"]:
        export(*inputs)
        assert GENERIC_CODE | {"Known.Plain Int64 Outer(Int32)"} <= set(resolve(command[1].parent))
    export("plain")
    assert not GENERIC_CODE & set(resolve(command[1].parent))


@pytest.mark.sanitized
def test_a_trace_without_details_gives_all_but_generic_methods():
    command = known_stacks()
    run(*command, 0.1, env=dict(
        os.environ, DOTNET_EnableEventPipe="1", DOTNET_EventPipeOutputPath="a.nettrace",
        DOTNET_EventPipeConfig="Microsoft-DotNETCore-SampleProfiler:0:5"))
    assert "generic methods" in export("a.nettrace")
    assert GENERIC_CODE - set(resolve(command[1].parent)) == {PAIR.format("Int32")}


def test_an_attached_process_gives_its_sampled_methods():
    command = known_stacks()
    with running(*command, 60, "plain", env=dict(os.environ, DOTNET_TieredCompilation="0")) as app:
        mixprof("record", "-p", app.pid, "--duration", 0.5)
    export("--assemblies", command[1].parent)
    assert {SPIN, "Known.Plain Int64 Outer(Int32)"} <= set(resolve(command[1].parent))


@pytest.mark.sanitized
def test_a_missing_or_rebuilt_assembly_is_told_of():
    host, program = known_stacks()
    shutil.copytree(program.parent, "app")
    mixprof("record", host, Path("app", program.name), 0.1)
    os.rename("app", "moved")
    assert re.search(r"not found, such as \S+/KnownStacks.dll; .*--assemblies", export())
    assert "leaving out" not in export("--assemblies", "moved")
    shutil.copy(installed.build_dotnet("Memory.cs", 10)[1], Path("moved", program.name))
    assert "rebuilt" in export("--assemblies", "moved")
    assert not [name for name in resolve("moved") if name.startswith(("Known", "Shop"))]
    mixprof("record", "true")
    assert "no .NET methods" in mixprof("report", "-o", "app.mibc", check=False).stderr


def test_every_method_of_a_web_service_resolves():
    framework = "Microsoft.AspNetCore.App"
    command = installed.build_dotnet("WebService.cs", 10, framework=framework)
    mixprof("record", *command, 0.5)
    log = export()
    methods = resolve(command[1].parent, framework=framework)
    assert len(methods) > 5000 and "leaving out" not in log


def test_crossgen2_compiles_roslyn_with_it():
    crossgen2 = dotnet_tools.path("crossgen2")
    host, compiler = installed.csc()
    framework = next(host.parent.glob("shared/Microsoft.NETCore.App/*"))
    arguments = ["-nologo", "-target:library", *installed.csc_references(10),
                 mono_files.large_source(20)]

    def compilations(folder):
        mixprof("record", host, Path(folder, compiler.name), *arguments,
                env=dict(os.environ, DOTNET_TieredCompilation="0"))
        return summary()["runtime"]["counts"]["jit"]

    def compile_ahead(folder, *flags):
        shutil.copytree(compiler.parent, folder, ignore=shutil.ignore_patterns("*.resources.dll"))
        name = "Microsoft.CodeAnalysis.CSharp.dll"
        run(crossgen2, compiler.with_name(name), "-o", Path(folder, name), "-O", "--partial",
            "-r", framework / "*.dll", "-r", compiler.parent / "*.dll", *flags)
        return compilations(folder)

    compilations(compiler.parent)
    log = export()
    print(log, len(resolve(compiler.parent)), "methods resolve")
    without, with_profile = compile_ahead("none"), compile_ahead("profiled", "--mibc", "app.mibc")
    print(without, "methods are compiled at run time without it, and", with_profile, "with it")
    assert with_profile < without / 2
