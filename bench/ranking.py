"""Quick timings of many calls, and the tables that rank them."""

import math
import time
from collections import defaultdict
from statistics import median
from typing import NamedTuple

_WORST = 20  # rows of the second table
_SECONDS_A_ROUND = 0.005
_LONG = 0.5  # seconds; such a call is timed once


class Entry(NamedTuple):
    gap: float  # the time over the goal
    call: str
    kind: str
    case: str
    seconds: float
    yardstick: str


class Ranking:
    def __init__(self, rounds):
        self.entries, self._budget = [], rounds * _SECONDS_A_ROUND

    def best(self, run):
        """Its result and its least time. The first call may import, so it is outside the budget."""
        began = time.perf_counter()
        result, least, spent = run(), time.perf_counter() - began, 0.0
        while least < _LONG and spent < self._budget:
            began = time.perf_counter()
            run()
            seconds = time.perf_counter() - began
            least, spent = min(least, seconds), spent + seconds
        return result, least

    def add(self, call, kind, case, seconds, yardstick):
        theirs = math.fsum(count * self.best(part)[1] for part, count in yardstick.parts if count)
        goal = theirs / 2 if yardstick.is_peer else theirs
        self.entries.append(Entry(seconds / goal, call, kind, case, seconds, yardstick.name))

    def tables(self):
        """{title: rows}, worst first, with each row as {heading: text}."""
        ranked, groups = sorted(self.entries, reverse=True), defaultdict(list)
        for entry in ranked:
            groups[entry.call, entry.kind].append(entry)
        summary = [
            {
                "call": call,
                "on": kind,
                "least": f"{group[-1].gap:.2f}",
                "median": f"{median(entry.gap for entry in group):.2f}",
                "worst": f"{group[0].gap:.2f}",
                "at": group[0].case,
                "against": group[0].yardstick,
            }
            for (call, kind), group in groups.items()
        ]
        worst = [
            {
                "gap": f"{entry.gap:.1f}",
                "call": f"{entry.call}, {entry.kind}, {entry.case}",
                "ms": f"{1e3 * entry.seconds:.3g}",
                "against": entry.yardstick,
            }
            for entry in ranked[:_WORST]
        ]
        title = "Survey: time over half a peer's, or over the floor"
        return (
            {title: summary, f"Survey: the worst of {len(ranked)} cases": worst} if ranked else {}
        )
