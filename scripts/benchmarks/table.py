"""Runs the sides of a comparison in turn, and turns their figures into lines of a table."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

HEADER = ("| Measure | mixprof | Peer | Ratio | Target | Stacks |\n"
          "|---|---|---|---|---|---|")

Result = TypeVar("Result")


def in_turn(rounds: int, sides: Mapping[str, Callable[[], Result]]) -> dict[str, list[Result]]:
    """Every other round runs backwards, so that a drift favours no side."""
    results: dict[str, list[Result]] = {name: [] for name in sides}
    for number in range(rounds):
        for name in reversed(list(sides)) if number % 2 else sides:
            results[name].append(sides[name]())
    return results


class Check(NamedTuple):
    holds: bool
    text: str


def share_check(right: int, total: int, at_least: float, quality: str = "whole") -> Check:
    share = right / total if total else 0
    return Check(share >= at_least, f"{share:.2%} {quality}")


def three_digits(value: float) -> str:
    places = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{round(value, places):,.{max(places, 0)}f}"


@dataclass
class Line:
    measure: str
    unit: str
    ours: Sequence[float]
    check: Check
    peer: str = ""
    theirs: Sequence[float] = ()
    # Of the ratio where there is a peer, and else of our figure.
    at_most: float | None = None
    at_least: float | None = None

    def figure(self, values: Sequence[float]) -> str:
        low, high = three_digits(min(values)), three_digits(max(values))
        spread = f" ({low} to {high})" if low != high else ""
        return f"{three_digits(statistics.median(values))} {self.unit}".strip() + spread

    def amount(self, value: float) -> str:
        if self.peer and 0 < value < 0.2:
            return f"1/{1 / value:.3g}"
        return three_digits(value)

    def __str__(self) -> str:
        value = statistics.median(self.ours)
        peer = ratio = target = ""
        if self.peer:
            value /= statistics.median(self.theirs)
            peer, ratio = f"{self.peer}: {self.figure(self.theirs)}", self.amount(value)
        if self.at_most is not None:
            target = f"≤ {self.amount(self.at_most)}"
            target += "" if value <= self.at_most else ", **missed**"
        if self.at_least is not None:
            target = f"≥ {self.amount(self.at_least)}"
            target += "" if value >= self.at_least else ", **missed**"
        stacks = self.check.text + ("" if self.check.holds else ", **wrong**")
        cells = self.measure, self.figure(self.ours), peer, ratio, target, stacks
        return f"| {' | '.join(cells)} |"
