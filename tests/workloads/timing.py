"""Work for `cargo xtask bench`. Each function returns one figure."""

import statistics
import threading
import time

import service


def empty():
    pass


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def median_ns(work, batches):
    times = []
    for _ in range(batches):
        start = time.perf_counter_ns()
        work()
        times.append(time.perf_counter_ns() - start)
    return statistics.median(times)


def pure_python_ns():
    return median_ns(lambda: fibonacci(21), 25)


def empty_call_ns(calls):
    return median_ns(lambda: service.repeat(empty, calls), 15) / calls


def hot_calls(seconds):
    """Calls of an empty function in `seconds`."""
    end, calls = time.perf_counter() + seconds, 0
    while time.perf_counter() < end:
        service.repeat(empty, 100)
        calls += 100
    return calls


def grow(threads):
    """Takes on the modules and threads of a real service."""
    for name in "asyncio decimal email.message http.server logging sqlite3 ssl unittest".split():
        __import__(name)
    for _ in range(threads):
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    return threads
