"""What the decorators cost. This runs on perfx's wheel, and on the PerfX package from PyPI."""

import time

import perfx
from perfx.core.results_store import clear_results, get_results


def empty():
    pass


def allocate():
    return len([{"id": number, "name": str(number), "tags": [number]} for number in range(20_000)])


def call_ns(calls, **options):
    """Returns the time of one decorated call of an empty function."""
    decorated = perfx.performance(**options)(empty)
    decorated()
    start_ns = time.perf_counter_ns()
    for _ in range(calls):
        decorated()
    elapsed_ns = time.perf_counter_ns() - start_ns
    clear_results()
    return elapsed_ns / calls


def allocating_ns(is_decorated):
    """Returns the time that the decorator reports, or the time of the plain function."""
    if is_decorated:
        perfx.performance()(allocate)()
        return get_results("allocate")[-1].timing.wall_time_ns
    start_ns = time.perf_counter_ns()
    allocate()
    return time.perf_counter_ns() - start_ns
