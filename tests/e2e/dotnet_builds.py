"""Other forms of the installed .NET 10: a single-file program, and a build of unknown version."""

import hashlib
import json
import shutil
import struct
from pathlib import Path

import installed

BUNDLE_MARK = bytes.fromhex("8b1202b96a612038727b930214d7a032")
ASSEMBLY, DEPENDENCIES, CONFIGURATION = 1, 3, 4


def _framework():
    return next(installed.dotnet(10).parent.glob("shared/Microsoft.NETCore.App/*"))


def _short_text(text):
    return bytes([len(text)]) + text.encode()


def single_file(assembly):
    """Bundles an assembly with the runtime and its libraries, as `dotnet publish` would."""
    host = next(installed.dotnet(10).parent.glob("packs/*.Host.*/**/singlefilehost")).read_bytes()
    placeholder = hashlib.sha256(b"foobar").hexdigest().encode()
    bundle = bytearray(host.replace(placeholder, assembly.name.encode().ljust(64, b"\0")))
    paths = [assembly, *_framework().glob("*.dll")]
    dependencies = {
        "runtimeTarget": {"name": "target"},
        "targets": {"target": {"all/1": {"runtime": {path.name: {} for path in paths}}}},
        "libraries": {"all/1": {"type": "project", "serviceable": False, "sha512": ""}},
    }
    configuration = {"runtimeOptions": {
        "includedFrameworks": [{"name": "Microsoft.NETCore.App", "version": _framework().name}],
        "configProperties": {"System.Globalization.Invariant": True},
    }}
    files = [(f"{assembly.stem}.deps.json", DEPENDENCIES, json.dumps(dependencies).encode()),
             (f"{assembly.stem}.runtimeconfig.json", CONFIGURATION,
              json.dumps(configuration).encode()),
             *((path.name, ASSEMBLY, path.read_bytes()) for path in paths)]
    places = []
    entries = b""
    for name, kind, contents in files:
        bundle += bytes(-len(bundle) % 64)
        places.append(struct.pack("<qq", len(bundle), len(contents)))
        entries += places[-1] + struct.pack("<qB", 0, kind) + _short_text(name)
        bundle += contents
    struct.pack_into("<q", bundle, host.index(BUNDLE_MARK) - 8, len(bundle))
    bundle += struct.pack("<IIi", 6, 0, len(files)) + _short_text("bundle")
    bundle += places[0] + places[1] + bytes(8) + entries
    program = Path(assembly.stem).resolve()
    program.write_bytes(bundle)
    program.chmod(0o755)
    return program


def unknown_build():
    """A `dotnet` whose runtime claims a version that does not exist."""
    root = Path("unknown").resolve()
    framework = root / _framework().relative_to(installed.dotnet(10).parent)
    framework.mkdir(parents=True)
    (root / "host").symlink_to(installed.dotnet(10).parent / "host")
    for path in _framework().iterdir():
        if path.name == "libcoreclr.so":
            (framework / path.name).write_bytes(
                path.read_bytes().replace(b"@(#)Version 10.", b"@(#)Version 77."))
        else:
            (framework / path.name).symlink_to(path)
    return shutil.copy(installed.dotnet(10), root)
