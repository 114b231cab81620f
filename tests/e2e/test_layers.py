"""scripts/check-layers, on made-up trees."""

from pathlib import Path

import pytest

from harness import ROOT, run

# Each file, and what it includes.
SOUND = {
    "common/error.h": ["<stdio.h>"],
    "common/error.c": ['"common/error.h"'],
    "symbolizer/elf/file.h": ['"common/error.h"'],
    "symbolizer/elf/go.h": [],
    "symbolizer/dwarf/file.h": ['"symbolizer/elf/file.h"'],
    "userspace/include/mixprof.h": [],
    "userspace/stream/event.h": ["<mixprof.h>", '"generated.h"'],
    "userspace/stream/order.h": ['"stream/event.h"'],
    "userspace/stream/sink.h": ['"order.h"'],
    "userspace/cli/main.c": ['"stream/sink.h"', '"symbolizer/dwarf/file.h"'],
    "tests/unit/unit.h": ['"stream/sink.h"'],
}


def check(files):
    for name, headers in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("".join(f"#include {header}\n" for header in headers))
    return run(ROOT / "scripts" / "check-layers", ".", check=False)


def test_a_sound_tree_passes_in_silence():
    result = check(SOUND)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("source, header, complaint", [
    ("common/error.c", '"stream/event.h"', "common/ may not include userspace/stream/event.h"),
    ("common/error.c", '"../symbolizer/elf/go.h"', "common/ may not include symbolizer/elf/go.h"),
    ("common/error.c", "<mixprof.h>", "common/ may not include userspace/include/mixprof.h"),
    ("userspace/cli/main.c", '"tests/unit/unit.h"', "may not include tests/unit/unit.h"),
    ("userspace/stream/event.c", '"stream/sink.h"', "a cycle of modules"),
    ("symbolizer/elf/go.c", '"symbolizer/dwarf/file.h"', "a cycle of folders"),
    ("userspace/misc/new.c", "<stdio.h>", "not among the LAYERS"),
])
def test_one_wrong_include_gives_one_complaint_that_names_it(source, header, complaint):
    result = check({**SOUND, source: [header]})
    assert result.returncode == 1 and complaint in result.stderr and source + ":" in result.stderr
    assert sum(not line.startswith(" ") for line in result.stderr.splitlines()) == 1


def test_a_folder_without_sources_does_not_pass():
    assert "no sources" in check({}).stderr
