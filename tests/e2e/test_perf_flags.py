"""Every flag of perf's commands works here, changes nothing, or is refused with advice."""

import re

import pytest

from harness import mixprof, run


@pytest.mark.parametrize("command", "record report script diff top stat annotate".split())
def test_no_flag_of_perf_is_unknown(command):
    text = run("perf", command, "-h", check=False)
    names = {name for row in re.findall(r"(?m)^ {4,8}(?:(-\w),? ?)?(--[\w-]+)?", text.stderr)
             for name in row if name}
    unknown = [name for name in sorted(names) if "unknown flag" in mixprof(
        command, name, "--help", "--help", check=False).stderr]
    assert len(names) > 25 and not unknown


@pytest.mark.parametrize("words, message", [
    ("diff -c ratio", "cannot compute 'ratio'"),
    ("diff -o 1", "always in order of change"),
    ("script -F trace", "the recording has neither"),
    ("script -s stackcollapse.py", "runs no scripts"),
    ("report -o out.png", "use .html"),
    ("report --tui", "needs a terminal"),
    ("record --switch-output true", "perf's --switch-output is not supported; mixprof agent"),
    ("record --ouptut x true", "did you mean --output"),
    ("reprot", "did you mean 'report'"),
    ("probe", "record -e uprobe:"),
])
def test_what_would_mislead_is_refused(words, message):
    mixprof("record", "true")
    result = mixprof(*words.split(), check=False)
    assert result.returncode and message in result.stderr and not result.stdout


def test_the_valid_uses_of_those_flags_still_work():
    mixprof("record", "-T", "-P", "--sample-cpu", "--dur", 5, "-c", 20000, "true")
    assert "not using lbr" in mixprof("record", "--call-graph", "lbr", "-c", 20000, "true").stderr
    assert mixprof("diff", "-c", "delta").stdout == mixprof("diff").stdout
    assert mixprof("diff", "-c", "true").stdout == mixprof("diff", "--comms", "true").stdout
    assert "true" in mixprof("script", "-F", "comm,trace").stdout
    mixprof("report", "-o", "out.png", "--format", "text")
    assert "refused: " in mixprof("help", "perf").stdout
