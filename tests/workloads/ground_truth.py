"""Lets workloads count and time their own calls, as the truth to compare perfx with.

A traced function calls enter() first, and leave() or fail() last.
"""

import statistics
from time import perf_counter_ns

least_ns = 0
durations = []
errors = []


def enter():
    return perf_counter_ns()


def leave(start):
    while perf_counter_ns() - start < least_ns:
        pass
    durations.append(perf_counter_ns() - start)


def fail(start, kind=ValueError):
    errors.append(None)
    leave(start)
    return kind()


def measure(scenario, times, least_ms=0):
    """Runs a scenario whose calls each last at least `least_ms`, and returns their figures."""
    global least_ns
    least_ns = least_ms * 1_000_000
    durations.clear()
    errors.clear()
    scenario(times)
    return {
        "calls": len(durations),
        "errors": len(errors),
        "median_ns": statistics.median_low(durations),
    }
