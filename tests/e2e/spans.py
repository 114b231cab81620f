"""Compares the samples of each span with the CPU time that a workload measured for it."""

import collections

from harness import summary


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


def assert_times(output, spans, path="perf.data"):
    """`output` has an id and its nanoseconds on each line. Each of `spans` must be within 5%."""
    measured = {int(id, 16): int(time) for id, time in map(str.split, output.splitlines())}
    rows = label_sets(path)
    errors = {span: sum(row["period"] for row in rows[span]) / measured[span] - 1 for span in spans}
    print(f"the worst of {len(errors)} spans is off by {max(errors.values(), key=abs):+.2%}")
    assert all(abs(error) < 0.05 for error in errors.values()), errors
