"""Microsoft's tools from scripts/install-dotnet-tools, and NativeAOT builds. They need NuGet."""

import functools
import os
import pwd
import shutil
from pathlib import Path

from conditions import needs
from harness import WORKLOADS, _built_path, run


def path(name):
    needs("MIXPROF_DOTNET_TOOLS")
    return Path(os.environ["MIXPROF_DOTNET_TOOLS"], name)


@functools.lru_cache(maxsize=None)
def native_aot(name, has_events=True):
    needs("MIXPROF_DOTNET_TOOLS")
    program = _built_path(WORKLOADS / name, ("NativeAOT", has_events))
    if not program.exists():
        folder = program.with_name("source")
        folder.mkdir(exist_ok=True)
        shutil.copy(WORKLOADS / name, folder)
        (folder / f"{program.name}.csproj").write_text(f"""
            <Project Sdk="Microsoft.NET.Sdk"><PropertyGroup>
              <OutputType>Exe</OutputType><TargetFramework>net10.0</TargetFramework>
              <PublishAot>true</PublishAot><AllowUnsafeBlocks>true</AllowUnsafeBlocks>
              <InvariantGlobalization>true</InvariantGlobalization><NuGetAudit>false</NuGetAudit>
              <EventSourceSupport>{has_events}</EventSourceSupport>
            </PropertyGroup></Project>""")
        run("dotnet", "publish", folder, "-o", folder / "out", "--disable-build-servers",
            env=dict(os.environ, HOME=pwd.getpwuid(os.getuid()).pw_dir))
        shutil.copytree(folder / "out", program.parent, dirs_exist_ok=True)
    return program
