"""What gets installed: the program, its hook, the library, the man page and completion."""

import os
import re
import shutil

import pytest

from conditions import THOROUGH, needs
from harness import (BUILD, ROOT, assert_share, build_mono, build_native, mixprof,
                     mixprof_stacks, parse_folded, run, summary)

EXAMPLE = ROOT / "examples" / "print_stacks.c"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation. In a thorough run, it is from a clone that no longer exists."""
    folder = tmp_path_factory.mktemp("install")
    clone, prefix = folder / "clone", folder / "a prefix"
    if not THOROUGH:
        run("make", "-s", "install", f"PREFIX={prefix}", cwd=ROOT)
        return prefix
    needs("a git checkout")
    run("git", "-c", "safe.directory=*", "clone", "-q", ROOT.as_uri(), clone)
    run("make", "-s", f"-j{os.cpu_count()}", "install", "CFLAGS=-O0", f"PREFIX={prefix}",
        cwd=clone, timeout=900)
    shutil.rmtree(clone)
    return prefix


def compile_against(prefix, source, compiler=("gcc", "-std=c99")):
    settings = dict(os.environ, PKG_CONFIG_PATH=str(prefix / "lib/pkgconfig"))
    flags = run("pkg-config", "--cflags", "--libs", "mixprof", env=settings).stdout
    run("sh", "-c", f'"$@" {flags}', "sh", *compiler, "-Wall", "-Werror", "-pedantic", source,
        f"-Wl,-rpath,{prefix}/lib", "-o", "program")
    return "./program"


def assert_names_mono(stacks):
    assert_share(stacks, lambda stack: stack[0] == "_start" and "Shop.Program:Main ()" in stack,
                 0.99, among=lambda stack: "Shop.Cart:Total (int)" in stack)


def assert_profiles_mono(root):
    hook = root / "lib/mixprof"
    assert str(hook) in run(root / "bin/mixprof", "env").stdout
    run(root / "bin/mixprof", "record", "mono", build_mono(ROOT / "examples/Shop.cs"))
    assert_names_mono(mixprof_stacks())


def test_an_installation_profiles_mono_after_it_moves(prefix, tmp_path):
    assert_profiles_mono(shutil.copytree(prefix, tmp_path / "moved", symlinks=True))


def test_the_debian_package_profiles_mono(tmp_path):
    run("make", "-s", "deb", cwd=ROOT)
    package = max(BUILD.glob("mixprof_*.deb"), key=os.path.getmtime)
    assert "libbpf1" in run("dpkg-deb", "--field", package, "Depends").stdout
    run("dpkg-deb", "--extract", package, "root")
    assert_profiles_mono(tmp_path / "root/usr")
    assert sorted(os.listdir("root/usr/include")) == ["mixprof.h", "mixprof_span.h"]


def test_uninstalling_leaves_no_file(tmp_path):
    run("make", "-s", "install", f"DESTDIR={tmp_path}/stage", cwd=ROOT)
    assert (tmp_path / "stage/usr/local/bin/mixprof").exists()
    run("make", "-s", "uninstall", f"DESTDIR={tmp_path}/stage", cwd=ROOT)
    assert [path for path in tmp_path.glob("stage/**/*") if not path.is_dir()] == []


def test_the_example_profiles_mono_through_the_library(prefix):
    result = run(compile_against(prefix, EXAMPLE), "sh", "-c", 'mono "$0" >&2; exit 3',
                 build_mono(ROOT / "examples/Shop.cs"), check=False)
    assert result.returncode == 3
    assert f"{len(result.stdout.splitlines())} samples, 0 lost" in result.stderr
    assert_names_mono(parse_folded(re.sub(r"(?m) \d+$", " 1", result.stdout)))


def test_the_example_of_spans_needs_only_the_installed_header(prefix):
    run("gcc", "-O2", f"-I{prefix}/include", prefix / "share/doc/mixprof/examples/spans.c",
        "-o", "spans")
    run(prefix / "bin/mixprof", "record", "./spans")
    assert {(row["labels"]["span_id"], row["labels"]["route"])
            for row in summary("perf.data", "-s", "span_id,route")["rows"]} >= {
        ("00f067aa01000000", "/cart"), ("00f067aa02000000", "/search"),
        ("00f067aa03000000", "/cart")}


def test_the_library_reads_what_report_reads(prefix):
    mixprof("record", "--", build_native("sampled.c"), "burn", 0.3)
    program = compile_against(prefix, EXAMPLE)
    result = run(program, "-i", "perf.data")
    stacks, expected = parse_folded(result.stdout), mixprof_stacks(weight="period")
    hottest, = expected.most_common(1)
    assert stacks.most_common(1) == [hottest]
    assert sum(stacks.values()) == summary()["events"][0]["period"]
    assert "No such file" in run(program, "-i", "missing", check=False).stderr


def test_the_library_exports_its_header_and_nothing_else(prefix):
    declared = re.findall(r"MIXPROF_API [^;(]*\b(mixprof_\w+)\(",
                          (prefix / "include/mixprof.h").read_text())
    symbols = run("nm", "-D", "--defined-only", prefix / "lib/libmixprof.so").stdout
    assert sorted(re.findall(r" [^A] (\w+)", symbols)) == sorted(declared) != []
    with open("user.cc", "w") as source:
        source.write("#include <mixprof.h>\n#include <cstdio>\n"
                     "int main() { std::puts(mixprof_version()); }\n")
    version = run(compile_against(prefix, "user.cc", ["g++"])).stdout
    assert run(prefix / "bin/mixprof", "--version").stdout == f"mixprof {version}"


def test_the_man_page_has_every_command_and_flag(prefix):
    result = run("groff", "-man", "-ww", "-Tascii", "-P-cbou", prefix / "share/man/man1/mixprof.1")
    assert result.stderr == ""
    program = prefix / "bin/mixprof"
    commands = re.findall(r"(?m)^  (\w+) ", run(program, "--help").stdout)
    assert "record" in commands
    for command in commands:
        for line in run(program, command, "--help").stdout.splitlines():
            assert line in result.stdout


@pytest.mark.parametrize("line, expected", [
    ("rec", ["record"]),
    ("record --unw", ["--unwind"]),
    ("record --unwind c", ["copy"]),
    ("record -e cpu-clock,page-f", ["cpu-clock,page-faults"]),
    ("record -a -- mkfif", ["mkfifo"]),
    ("report --format sp", ["speedscope"]),
    ("report -i pe", []),  # bash then completes file names
])
def test_bash_completes(prefix, line, expected):
    script = ('. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _mixprof;'
              ' printf "%s\\n" "${COMPREPLY[@]}" | sort -u')
    result = run("bash", "-c", script, prefix / "share/bash-completion/completions/mixprof",
                 prefix / "bin/mixprof", *line.split())
    assert result.stdout.split() == expected
