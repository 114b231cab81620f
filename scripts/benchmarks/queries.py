"""What it costs to ask the agent's folder about one service."""

import os
from collections.abc import Iterator
from pathlib import Path

from agent_folders import folder_of_minutes
from agents import recordings
from harness import MIXPROF, mixprof, summary

from .recording import QUERY
from .table import Check, Line, in_turn
from .usage import time_command

HOUR = 60
DAY = 24 * HOUR


def minute_of(*services: str) -> Path:
    """Each service is busy for a second, at the rate that gives a minute's samples."""
    folder = "-".join(services)
    mixprof("agent", "--dir", folder, "-e", "cpu-clock", "-F", 60 * 99, "--max-cpu", 100, "--",
            "sh", "-c", 'for name; do OTEL_SERVICE_NAME=$name timeout 1 sqlite3 :memory: "$0" & '
            "done; wait", QUERY, *services)
    return Path(max(recordings(folder), key=os.path.getsize))


def one_service(rounds: int) -> Iterator[Line]:
    shop, other = minute_of("shop", "cart"), minute_of("search", "cart")
    each = summary(shop, "--service", "shop")["samples"]
    folder_of_minutes("hour", [shop] * HOUR)
    folder_of_minutes("seldom", [shop, *[other] * 23] * HOUR)
    folder_of_minutes("always", [shop] * DAY)

    def query(*flags: str) -> float:
        return time_command(MIXPROF, "report", "--service", "shop", "-i", *flags).wall

    def check(files: int, *flags: str) -> Check:
        samples = summary(*flags, "--service", "shop")["samples"]
        return Check(samples == files * each > 0, f"{samples:,} samples")

    since = "always", "--since", "1h"
    # Time moves on, so this comes first. A part of one more file lies within the hour.
    since_check = check(HOUR + 1, *since)
    times = in_turn(3 * rounds, {"hour": lambda: query("hour"), "seldom": lambda: query("seldom"),
                                 "since": lambda: query(*since)})
    peer = "an hour's 60 files"
    yield Line("`report --service` over a day's 1,440 files, of which 60 have the service", "s",
               times["seldom"], check(HOUR, "seldom"), peer, times["hour"], 1.2)
    yield Line("The same if all have it, with `--since 1h`", "s", times["since"], since_check,
               peer, times["hour"], 1.2)
    yield Line("The same without `--since`", "s", [query("always") for _ in range(rounds)],
               check(DAY, "always"), peer, times["hour"])
