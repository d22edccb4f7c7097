"""Functions for `perfx benchmark`, `complexity` and `overhead` to measure.

Some of them log their calls to `calls.log` in the current folder.
"""

import asyncio
import ctypes
import itertools
import os
import sys
import time

calls = itertools.count()


def log(text):
    with open("calls.log", "a") as file:
        print(text, file=file)


def spin(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def short():
    spin(0.001)


def long():
    spin(0.002)


def nothing():
    pass


def logs():
    log(os.getpid())
    time.sleep(0.011)


def owner():
    assert (os.getuid(), os.geteuid()) == (65534, 65534)


def uneven():
    spin(0.05 if next(calls) == 6 else 0.011 + os.getpid() % 5 / 2000)


def cold():
    spin(0.03 if next(calls) == 0 else 0.011)


async def awaits():
    asyncio.get_running_loop()
    await asyncio.sleep(0.003)


def starts_a_task():
    return asyncio.get_running_loop().create_task(awaits())


def yields():
    for _ in range(2):
        spin(0.001)
        yield


def consumes(items):
    assert items.pop() == 3
    spin(0.0001)


def appends(items):
    items.append(1)


class Basket:
    def __init__(self):
        self.shelves = {"top": [1, 2, 3]}


def drains(basket):
    basket.shelves["top"].clear()


def allocates(size):
    return bytearray(size)


def prints_junk():
    print('{"wall_ns": 1}')
    os.write(1, b"\xff\n" * 100)
    print("x" * 10_000, file=sys.stderr)


def raises():
    raise ValueError("no \x1b[31mgood")


def crashes():
    ctypes.string_at(0)


def exits():
    os._exit(7)


def hangs():
    log(os.getpid())
    time.sleep(600)


def imports_late():
    import not_installed  # noqa: F401


def charges(*_):
    log("charged")


charges.repeatable = False


def sorts(items):
    assert len(items) < 2 or items[0] > items[1]
    items.sort()


def spins_for_pairs(n):
    spin(1e-5 + n * n * 1e-8)
    return bytes(1000 * n)


def spins_regardless(items):
    spin(1e-4)


def slow_to_make(n):
    spin(n * 1e-6)
    return [0] * n


class Shelf:
    @staticmethod
    def count():
        pass
