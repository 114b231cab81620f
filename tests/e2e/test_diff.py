"""diff as a check in CI: its noise, its exit status, the files that it reads and its formats."""

import collections
import gzip
import html
import json
import math
import os
import random
import re
import shutil
from pathlib import Path

import pytest

import installed
from conditions import THOROUGH
from hand_made import NANOSECONDS, OFF_CPU, HandMade
from harness import BUILD, WORKLOADS, build_native, mixprof, mixprof_stacks, run, summary
from made_up import Recording

REGRESSED = 3
SHARES = {"parse": 35, "sort": 25, "render": 20, "compress": 15, "log": 5}
WORSE = {name: 31 if name == "sort" else share * 69 / 75 for name, share in SHARES.items()}


def gate(*arguments, limit=3):
    result = mixprof("diff", "--fail-above", limit, *arguments, check=False)
    assert result.returncode in (0, REGRESSED), result.stderr
    return result.returncode == REGRESSED


def changes(*arguments):
    return json.loads(mixprof("diff", "--format", "json", *arguments, check=False).stdout)


def row(difference, name):
    return next(row for row in difference["rows"] if row["name"] == name)


def verdicts(difference):
    return {row["name"]: (row["regression"], *(row[part][side] for part in ("self", "total")
                                               for side in ("before", "after", "share_change")))
            for row in difference["rows"]}


def folded(path, weights, root="main;"):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("".join(f"{root}{name} {weight}\n" for name, weight in weights.items()))
    return path


def draw(chance, path, shares, count=3000):
    return folded(path, collections.Counter(chance.choices([*shares], shares.values(), k=count)))


def record(path, points=0, rounds=2500):
    mixprof("record", "-q", "-F", 9999, "-o", path, build_native("regression.c"), rounds, points)
    return path


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A run, another of the same program, and one with a regression."""
    folder = tmp_path_factory.mktemp("runs")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(folder))
        return [record(folder / f"{name}.data", points)
                for name, points in (("before", 0), ("same", 0), ("worse", 15))]


# Noise and the exit status.

def test_a_regression_fails_and_is_named(runs):
    before, same, worse = runs
    assert not gate(before, same, limit=7) and not gate(before, worse, limit=30)
    result = mixprof("diff", "-q", "--fail-above", "7", before, worse, check=False)
    assert result.returncode == REGRESSED
    assert re.fullmatch(r"mixprof: regression: sort grew by .*\n", result.stderr)
    changed, _, quiet = result.stdout.partition("# Within noise\n")
    assert " sort\n" in changed and " main\n" in quiet
    mixprof("diff", before, worse)


@pytest.mark.thorough
def test_real_runs_give_few_false_alarms_and_few_misses():
    false_alarms = caught = 0
    for _ in range(100):
        false_alarms += gate(record("a.data"), record("b.data"))
        caught += gate("a.data", record("c.data", 6))
    print(f"{false_alarms} false alarms, {caught} caught")
    assert false_alarms <= 2 and caught >= 95


def test_independent_samples_give_few_false_alarms_and_few_misses():
    chance = random.Random(1)
    tail = {f"rare_{i}": 0.02 for i in range(300)}
    false_alarms = caught = 0
    for _ in range(100 if THOROUGH else 40):
        draw(chance, "a.folded", SHARES | tail, 4000)
        false_alarms += gate("a.folded", draw(chance, "b.folded", SHARES | tail, 4000), limit=0)
        caught += gate("a.folded", draw(chance, "c.folded", WORSE | {"sort": 31.5} | tail, 4000))
    print(f"{false_alarms} false alarms, {caught} caught")
    assert false_alarms <= 2 and caught >= (95 if THOROUGH else 38)


def test_the_noise_of_two_rows_is_that_of_the_textbook():
    difference = changes(folded("a.folded", {"x": 301, "y": 699}),
                         folded("b.folded", {"x": 719, "y": 1281}), "--weight", "samples")
    pooled = 1020 / 3000
    deviation = 100 * math.sqrt(pooled * (1 - pooled) * (1 / 1000 + 1 / 2000))
    assert row(difference, "x")["self"]["noise"] == pytest.approx(2.576 * deviation, rel=0.001)
    assert (difference["before_samples"], difference["after_samples"]) == (1000, 2000)
    assert not difference["noise_is_lower_bound"]


def test_few_samples_prove_nothing_and_that_is_said():
    result = mixprof("diff", "--fail-above", 3, folded("a.folded", {"x": 2}),
                     folded("b.folded", {"y": 2}))
    assert "could pass; record for longer" in result.stderr


def test_the_limit_itself_is_no_regression():
    folded("a.folded", {"x": 100_001, "y": 899_999})
    assert not gate("a.folded", folded("b.folded", {"x": 130_001, "y": 869_999}))
    assert gate("a.folded", folded("b.folded", {"x": 130_002, "y": 869_998}))


def test_growth_in_callees_counts_unless_children_are_off():
    files = (folded("a.folded", {"x;copy": 501, "y;copy": 499}),
             folded("b.folded", {"x;copy": 701, "y;copy": 299}))
    assert gate(*files) and not gate(*files, "--no-children")


def test_one_long_wait_is_noise_and_many_short_ones_are_not():
    def waits(path, *extra):
        made = HandMade("offcpu-time", OFF_CPU, NANOSECONDS)
        for leaf, period in [("parse", 1000), ("draw", 1000)] * 1000 + [*extra]:
            made.sample(leaf, period)
        return made.save(path)

    assert not gate(waits("a.data"), waits("b.data", ("draw", 1_000_000)))
    assert gate("a.data", waits("c.data", *[("draw", 1000)] * 1000))


def test_runs_that_differ_widen_the_noise():
    for number, share in enumerate((20, 30, 40, 25, 35)):
        folded(f"wild/{number}.folded", {"x": 100 * share + 1, "y": 9999 - 100 * share})
        folded(f"calm/{number}.folded", {"x": 3001 + number, "y": 6999 - number})
    after = folded("after.folded", {"x": 3801, "y": 6199})
    assert gate("calm", after) and not gate("wild", after) and not gate("calm", "wild")
    by_operands = changes(*sorted(Path("wild").iterdir()), after)
    assert by_operands == changes("wild", after)
    assert (by_operands["before_runs"], by_operands["before_samples"]) == (5, 50_000)
    assert "main;x 15005 3801\n" in mixprof("diff", "wild", after, "--format", "folded").stdout


def test_moved_offsets_and_cut_stacks_are_no_regression():
    result = mixprof("diff", "--fail-above", 3, folded("a.folded", {"app+0x10": 1001}, ""),
                     folded("b.folded", {"[truncated];app+0x20": 1001}, ""))
    assert "1 rows that grew were not judged" in result.stderr


def test_nothing_to_judge_is_no_pass(runs):
    for flags in ("--comms", "typo"), ("--symbols", "typo"):
        result = mixprof("diff", "--fail-above", 3, *runs[:2], *flags, check=False)
        assert result.returncode == 1 and "no samples to judge" in result.stderr
        assert "typo matches none" in result.stderr


@pytest.mark.parametrize("arguments", [
    "diff a b --fail-above x", "diff a b --fail-above -1", "diff a b --sort time",
    "report --format markdown", "report --fail-above 3",
])
def test_bad_flags_get_one_line(arguments):
    result = mixprof(*arguments.split(), check=False)
    assert result.returncode == 2 and len(result.stderr.splitlines()) == 1


def test_a_neighbour_does_not_move_the_shares_of_a_chosen_service():
    for path, neighbour in ("a.data", 3000), ("b.data", 0):
        made = Recording(path, ["serve", "query", "other"])
        made.thread(100, 100, "web")
        made.thread(200, 200, "batch")
        for i in range(1000):
            made.sample(["serve", "query"] if i % 4 else ["serve"], 0)
        for _ in range(neighbour):
            made.sample(["other"], 0, pid=200, tid=200)
        made.save()
    chosen = changes("a.data", "b.data", "--comms", "web")
    assert {row["self"]["share_change"] for row in chosen["rows"]} == {0}
    assert "# Shares are of the samples of --comms web\n" in mixprof(
        "diff", "a.data", "b.data", "--comms", "web").stdout
    one = changes("a.data", "b.data", "--pid", 100, "--symbols", "query")
    assert row(one, "query")["self"]["after_share"] == 75
    of_all = changes("a.data", "b.data", "--comms", "web", "--percentage", "absolute")
    assert row(of_all, "query")["self"]["before_share"] == 18.75
    assert of_all["shares_of"].startswith("all samples")


# Baselines in other formats.

@pytest.mark.sanitized
@pytest.mark.parametrize("name", ["base.folded", "base.pprof"])
def test_an_export_stands_for_its_recording(runs, name):
    before, _, worse = runs
    mixprof("report", "-i", before, "-o", name)
    contents = Path(name).read_bytes()
    Path("other").write_bytes(
        gzip.decompress(contents) if name.endswith("pprof") else gzip.compress(contents))
    wanted = changes(before, worse, "--fail-above", 7, "--since", "1d")
    for path in name, "other":
        assert mixprof_stacks(path, weight="period") == mixprof_stacks(before, weight="period")
        # A late timer gives a sample two periods, which a file of sums cannot tell.
        found = changes(path, worse, "--fail-above", 7, "--since", "1d")
        assert verdicts(found) == verdicts(wanted) and not found["noise_is_lower_bound"]
        assert row(found, "sort")["self"] == pytest.approx(row(wanted, "sort")["self"], rel=0.05)
    by_module = mixprof("diff", name, before, "--sort", "dso", "--fail-above", 1, check=False)
    assert (by_module.returncode, "cannot be sorted by dso" in by_module.stderr) == (
        (1, True) if name.endswith("folded") else (0, False))
    by_comm = mixprof("diff", name, before, "--comms", "none", check=False)
    assert ("only the names of threads" in by_comm.stderr) == name.endswith("folded")
    assert "only sums" in mixprof("script", "-i", name, check=False).stderr
    assert "only sums" in mixprof("report", "-i", name, "--time", "1,2", check=False).stderr


def test_pprof_keeps_inlined_calls_lines_and_processes():
    mixprof("record", "-F", 9999, build_native("report_tree.c"))
    mixprof("report", "-o", "a.pprof")
    assert mixprof_stacks("a.pprof") == mixprof_stacks()
    assert mixprof_stacks("a.pprof", "--inline") == mixprof_stacks("perf.data", "--inline")
    for keys in "srcline,sym", "pid,tid,cgroup,dso":
        ours, theirs = (sorted(summary(path, "--sort", keys)["rows"], key=str)
                        for path in ("perf.data", "a.pprof"))
        assert ours == theirs


def test_names_that_folded_stacks_change_still_match():
    made = Recording("a.data", ["main", "f(La;)V", "tab\there"])
    made.thread(100, 100, "app")
    for leaf in ["f(La;)V", "tab\there"] * 100:
        made.sample(["main", leaf], 0)
    mixprof("report", "-i", made.save(), "-o", "a.folded")
    assert {(row["name"], row["total"]["share_change"])
            for row in changes("a.folded", "a.data")["rows"]} == {
                ("main", 0), ("f(La;)V", 0), ("tab\there", 0)}


@pytest.mark.sanitized
def test_threads_that_folded_stacks_cannot_show_are_known_from_another_run():
    made = Recording("a.data", ["serve", "query"])
    made.thread(100, 100, "web")
    made.thread(100, 101, "query")
    for _ in range(100):
        made.sample(["serve"], 0)
        made.sample(["serve", "query"], 0, tid=101)
    mixprof("report", "-i", made.save(), "-o", "a.folded")
    assert mixprof_stacks("a.folded").keys() == {("web", "serve"), ("query", "serve", "query")}
    for files in ("a.data", "a.folded"), ("a.folded", "a.folded", "a.data"):
        assert {(row["name"], row["total"]["share_change"])
                for row in changes(*files)["rows"]} == {("serve", 0), ("query", 0)}
        lines = mixprof("diff", *files, "--format", "folded").stdout.splitlines()
        assert [line.split()[0] for line in lines] == ["query;serve;query", "web;serve"]
    assert not gate(folded("b.folded", {"main;x": 1000, "x": 1001}, "app;"),
                    folded("c.folded", {"x": 2001}, "app;"))


def test_weights_of_no_known_unit_give_only_shares_and_a_lower_bound(runs):
    difference = changes(folded("a.folded", {"sort": 123_456_789, "parse": 987_654_322}), runs[0])
    assert difference["noise_is_lower_bound"] and row(difference, "sort")["self"]["change"] is None
    text = mixprof("diff", "a.folded", runs[0]).stdout
    assert "lower bound" in text and "Absolute" not in text


@pytest.mark.sanitized
def test_gos_own_profiles_read_as_pprof_reads_them():
    run("go", "build", "-o", "program", WORKLOADS / "self_profiled.go",
        env={**os.environ, "GOCACHE": str(BUILD / "go-cache"), "GOFLAGS": "-buildvcs=false"})
    run("./program", "cpu.prof", "heap.prof")
    for path, unit, hottest in ("cpu.prof", "ns", "main.compute"), ("heap.prof", "B",
                                                                    "main.allocate"):
        top = run(installed.pprof(), "-top", "-noinlines", "-nodefraction=0", f"-unit={unit}", path)
        theirs = {name: int(flat) for flat, name in re.findall(
            rf"^ *(\d+){unit}(?: +\S+){{4}} +(\S+)$", top.stdout, re.M)}
        ours = {f["name"]: f["self"] for f in summary(path)["functions"] if f["self"]}
        assert ours == theirs and max(ours, key=ours.get) == hottest
    event = summary("cpu.prof")["events"][0]
    assert event["period"] == event["samples"] * 10_000_000
    assert not changes("cpu.prof", "cpu.prof")["noise_is_lower_bound"]
    assert changes("heap.prof", "heap.prof")["noise_is_lower_bound"]


@pytest.mark.sanitized
@pytest.mark.parametrize("text", [
    "main;a b 3\nmain;c 4\n", "\ufeffmain;a b 3\r\n\r\nmain;c 4", "\n  main;a b\t3 \rmain;c   4\r",
    "# made in 2026\nmain;a b 1\nmain;c 4.0\nmain;a b 2\nmain;d 0\n",
    "app;main;a b 3\nworker 1;main;c_[k] 4\n",
])
def test_spellings_of_folded_stacks(text):
    Path("a.folded").write_text(text, encoding="utf-8", newline="")
    assert mixprof_stacks("a.folded") == {("main", "a b"): 3, ("main", "c"): 4}


@pytest.mark.sanitized
@pytest.mark.parametrize("contents, complaint", [
    (b"a;b 1\na;c\n", "line 2 is not"), (b"a;b 1\n\na;c -1\n", "line 3 is not"),
    (b"a;b 1 2\na;c 3 4\n", "two weights"), (b"some prose\n", "is not a recording"),
    (b"a 9223372036854775807\nb 1\n", "63 bits"), (b"\n\n", "is empty"),
    (b"\x0a\x00\x32\x00\x12\x05\x08", "cut off or damaged at offset"),
    (b"\x0a\x00\x32\x00\x12\x04\x08\x07\x10\x01", "a location is missing"),
    (b"\x0a\x00\x32\x00\x12\x0b\x10" + b"\xff" * 9 + b"\x01", "negative values"),
])
def test_bad_baselines_are_refused(contents, complaint):
    Path("bad").write_bytes(contents)
    result = mixprof("diff", "--fail-above", 3, "bad", folded("a.folded", SHARES), check=False)
    assert result.returncode == 1 and complaint in result.stderr and not result.stdout


def test_a_folder_may_mix_formats(runs):
    before, same, worse = runs
    os.mkdir("base")
    shutil.copy(before, "base")
    Path("base/notes.data").write_text("not a recording")
    mixprof("report", "-i", same, "-o", "base/same.pprof")
    mixprof("report", "-i", same, "--weight", "samples", "-o", "base/same.folded")
    assert changes("base", worse)["before_runs"] == 3 and gate("base", worse)


# Markdown.

def test_markdown_keeps_names_as_text():
    names = ["operator|<T>", "a\\|b`c``", "<script>alert(1)</script>", "@team #1 :+1: &amp",
             "__init__ *x* ~y~ $z$", "[a](http://b.c) www.d.e f@g.hi", "é" * 50]
    result = mixprof("diff", "--fail-above", 3, "-o", "out.md", check=False, *(
        folded(path, dict.fromkeys(names, 1001) | {names[0]: first})
        for path, first in (("a.folded", 1001), ("b.folded", 3001))))
    page = run("cmark-gfm", "--unsafe", "-e", "table", "-e", "autolink", "-e", "strikethrough",
               "out.md").stdout
    assert result.returncode == REGRESSED and "<h3>1 regression of more than 3 points" in page
    cells = [re.findall(r"<td[^>]*>(.*)</td>", part) for part in page.split("<tr>")]
    assert {len(line) for line in cells} == {0, 7}
    shown = [re.fullmatch(r"<code>(.*)</code>( \(regression\))?", line[0])[1]
             for line in cells if line]
    assert {html.unescape(re.sub('</?a( href="mailto:[^>]*)?>', "", name))
            for name in shown} == {"main", *names}
    assert "<script" not in page and 'href="http' not in page


def test_markdown_fits_in_a_comment():
    def names(prefix):
        return {f"{prefix}{i}{'<' * 1000}": 1 if i % 2 else 100_001 for i in range(200)}

    text = mixprof("diff", "--format", "markdown", folded("a.folded", names("a")),
                   folded("b.folded", names("b"))).stdout
    assert len(text) < 65_536 and "170 more" in text
