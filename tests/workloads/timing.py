"""Work for `cargo xtask bench`. Each function returns one figure."""

import statistics
import threading
import time

import service

SOURCE = "def f(a, b):\n    return [x * a + b for x in range(a) if x % 2]\n" * 10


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
    return median_ns(lambda: fibonacci(20), 3)


def empty_call_ns(calls):
    return median_ns(lambda: service.repeat(empty, calls), 15) / calls


def program_ns():
    """Library code that is mostly calls of small Python functions."""
    import ast
    import copy
    import pprint

    tree = ast.parse(SOURCE)
    data = {key: [{"id": index, "tags": ("a", "b")} for index in range(5)] for key in "abcdef"}
    return median_ns(lambda: (ast.unparse(tree), copy.deepcopy(data), pprint.pformat(data)), 3)


async def empty_coroutine():
    pass


def coroutine_ns(calls):
    async def repeat():
        for _ in range(calls):
            await empty_coroutine()

    return median_ns(lambda: list(repeat().__await__()), 15) / calls


def native_ns(calls):
    import os

    return median_ns(lambda: service.repeat(os.getppid, calls), 15) / calls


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
