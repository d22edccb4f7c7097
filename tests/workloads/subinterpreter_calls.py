"""A function that times itself, and imports nothing that a subinterpreter could refuse."""

from time import perf_counter_ns


def timed(least_ns):
    start = perf_counter_ns()
    while perf_counter_ns() - start < least_ns:
        pass
    return perf_counter_ns() - start


def run(times, least_ns):
    return [timed(least_ns) for _ in range(times)]
