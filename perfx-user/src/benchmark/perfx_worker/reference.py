"""Times fixed work that does not depend on the user's code."""

from __future__ import annotations

import itertools
from time import perf_counter_ns

EMPTY_LOOP_PASSES = 20_000


def time_reference_work() -> int:
    """Returns the nanoseconds that fixed work takes, which show how fast the machine is now."""
    start = perf_counter_ns()
    for _ in range(12):
        table = {str(number): number * number % 7 for number in range(200)}
        sorted(table, key=table.__getitem__)
    return perf_counter_ns() - start


def time_empty_loop() -> float:
    """Returns the nanoseconds that one pass of the timed loop takes with no call in it."""
    start = perf_counter_ns()
    for _ in itertools.repeat(None, EMPTY_LOOP_PASSES):
        pass
    return (perf_counter_ns() - start) / EMPTY_LOOP_PASSES
