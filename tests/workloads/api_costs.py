"""What the decorators cost. This runs on perfx's wheel, and on the PerfX package from PyPI."""

import contextvars
import time

import perfx
from perfx.core.results_store import clear_results, get_results


def empty():
    pass


def allocate():
    return len([{"id": number, "name": str(number), "tags": [number]} for number in range(20_000)])


def least_decorator(function):
    """Does only what any decorator must do to time a call and to know its parent."""
    current = contextvars.ContextVar("current")
    now = time.perf_counter_ns

    def measured(*args, **kwargs):
        current.set(now())
        result = function(*args, **kwargs)
        now()
        return result

    return measured


def time_calls(decorated, calls):
    decorated()
    start_ns = time.perf_counter_ns()
    for _ in range(calls):
        decorated()
    elapsed_ns = time.perf_counter_ns() - start_ns
    clear_results()
    return elapsed_ns / calls


def call_ns(calls, **options):
    """Returns the time of one decorated call of an empty function."""
    return time_calls(perfx.performance(**options)(empty), calls)


def least_call_ns(calls):
    return time_calls(least_decorator(empty), calls)


def allocating_ns(is_decorated):
    """Returns the time that the decorator reports, or the time of the plain function."""
    if is_decorated:
        perfx.performance()(allocate)()
        return get_results("allocate")[-1].timing.wall_time_ns
    start_ns = time.perf_counter_ns()
    allocate()
    return time.perf_counter_ns() - start_ns
