"""The rules of conftest.py, on made-up tests."""

import os
import sys
from pathlib import Path

import pytest

from harness import ROOT, run


def run_pytest(source, *flags, **settings):
    Path("test_made_up.py").write_text(f"import os, pytest\n{source}\n")
    return run(sys.executable, "-B", "-m", "pytest", "-c", ROOT / "setup.cfg", "-p", "conftest",
               *flags, "test_made_up.py", check=False,
               env={**os.environ, "PYTHONPATH": str(ROOT / "tests/e2e"), **settings})


@pytest.mark.parametrize("folder, outcome", [("", "1 skipped"), ("samples", "1 passed")])
def test_a_listed_condition_decides_whether_a_test_runs(folder, outcome):
    result = run_pytest("@pytest.mark.needs('MIXPROF_SAMPLES')\ndef test_it(): pass",
                        MIXPROF_SAMPLES=folder)
    assert result.returncode == 0 and outcome in result.stdout


@pytest.mark.parametrize("source, complaint", [
    ("def test_it(): pytest.skip('not today')", "does not expect"),
    ("def test_it(): pytest.skip('needs MIXPROF_SAMPLES')", "does not expect"),
    ("@pytest.mark.skipif(True, reason='no')\ndef test_it(): pass", "does not expect"),
    ("pytest.importorskip('no_such_module')", "does not expect"),
    ("@pytest.mark.xfail\ndef test_it(): assert False", "xfail hides"),
], ids=["unlisted", "untrue", "mark", "module", "xfail"])
def test_any_other_skip_fails(source, complaint):
    result = run_pytest(source, MIXPROF_SAMPLES="samples")
    assert result.returncode != 0 and complaint in result.stdout


def test_a_shared_fixture_is_not_set_up_beside_a_test_marked_alone():
    result = run_pytest(f"""import time
def use_machine():
    os.mkdir('{Path.cwd()}/in-use'); time.sleep(1); os.rmdir('{Path.cwd()}/in-use')
@pytest.fixture(scope='module')
def shared(): use_machine()
def test_one(shared): pass
@pytest.mark.alone
def test_other(): use_machine()""", "-n2", "--basetemp", Path.cwd() / "made-up")
    assert "2 passed" in result.stdout


@pytest.mark.parametrize("sanitizer, body, complaint", [
    ("address,undefined", "return ((char *)malloc(1))[count];", "heap-buffer-overflow"),
    ("address,undefined", "return count + 0x7fffffff;", "signed integer overflow"),
    ("address,undefined", "assert(!count);", "ABRT"),
    ("thread", "pthread_mutex_t m = PTHREAD_MUTEX_INITIALIZER; pthread_mutex_unlock(&m);",
     "unlocked mutex"),
], ids=["address", "undefined", "assert", "thread"])
def test_a_sanitizer_report_fails_a_test_that_ignores_it(sanitizer, body, complaint):
    headers = "".join(f"#include <{name}.h>\n" for name in ("assert", "pthread", "stdlib"))
    run("clang", f"-fsanitize={sanitizer}", "-xc", "-", "-o", "faulty",
        input=f"{headers}int main(int count, char **words) {{ {body} }}")
    result = run_pytest(f"def test_it(): os.system('{Path.cwd()}/faulty 2>/dev/null')")
    assert result.returncode == 1 and complaint in result.stdout
