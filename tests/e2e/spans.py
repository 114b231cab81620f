"""Compares the samples of each span with what a workload says that it did."""

import bisect
import collections
import re

from conditions import THOROUGH
from harness import mixprof, summary

# Go's scheduler and signal handlers, which run more on a busy machine.
OUTSIDE_GOROUTINES = re.compile(r"runtime\.(goschedImpl|schedule|sigtramp)|__restore_rt")


def label_sets(path="perf.data", *flags):
    """The rows of the summary for each span, by the number that is its id. 0 is for no span."""
    rows = collections.defaultdict(list)
    for row in summary(path, *flags)["label_sets"]:
        rows[int(row["labels"].get("span_id", "0"), 16)].append(row)
    return rows


def labels_by_span(path="perf.data", *flags):
    """The labels that most of each span's samples have."""
    return {span: max(rows, key=lambda row: row["period"])["labels"]
            for span, rows in label_sets(path, *flags).items()}


def samples_by_thread(path):
    """The time and the span of each, in order."""
    threads = collections.defaultdict(list)
    script = mixprof("script", "-i", path, "-F", "tid,time,ip,sym,labels", "--ns").stdout
    for sample in script.strip().split("\n\n"):
        tid, seconds, nanoseconds = re.match(r"\s*(\d+) +(\d+)\.(\d{9})", sample).groups()
        span = re.search(r" span_id=(\w+)", sample)
        if span or not OUTSIDE_GOROUTINES.search(sample):
            threads[int(tid)].append((int(seconds + nanoseconds), int(span[1], 16) if span else 0))
    return threads


def assert_times(output, spans, path="perf.data"):
    """Each line of `output` is a piece of work: its span, thread, start, end and CPU time.

    A sample in a piece must have no other span, and 95% must have its own. A hypervisor's pause
    counts as CPU time and has no samples, so only long spans are compared with their CPU time too.
    """
    threads = samples_by_thread(path)
    found = collections.defaultdict(collections.Counter)
    cpu_times = collections.Counter()
    for line in output.splitlines():
        span, tid, start, end, cpu_time = map(int, line.split())
        first, last = (bisect.bisect(threads[tid], (time,)) for time in (start, end))
        found[span].update(label for _, label in threads[tid][first:last])
        cpu_times[span] += cpu_time
    assert set(found[0]) <= {0}
    for span in spans:
        assert set(found[span]) <= {0, span}, found
        assert found[span][span] > 0.95 * found[span].total(), found
    print(f"at worst {min(found[span][span] / found[span].total() for span in spans):.2%} labelled")
    if THOROUGH:
        rows = label_sets(path)
        errors = {span: sum(row["period"] for row in rows[span]) / cpu_times[span] - 1
                  for span in spans}
        print(f"the worst span's time is off by {max(errors.values(), key=abs):+.2%}")
        assert all(abs(error) < 0.05 for error in errors.values()), errors
