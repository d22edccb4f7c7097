"""Calls that compute, wait, nest, overlap and raise, for the formats to show."""

import asyncio
import threading
import time
import types

# This must equal `NAME` in tests/e2e/output/formats.rs.
NAME = "x|<img src=x onerror=alert(1)></script>\"'`[a](b);@c.de\n# \x1b[2J\x9b\u202e"


def compute(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(500))


def inner(seconds):
    time.sleep(seconds)


def outer(seconds):
    compute(0.004)
    inner(seconds)


def failing():
    raise ValueError


async def pause():
    await asyncio.sleep(0.01)


def tiny():
    pass


def mixed():
    threads = [threading.Thread(target=lambda: [outer(0.01) for _ in range(10)]) for _ in "ab"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()

    async def overlap():
        await asyncio.gather(pause(), pause(), pause())

    asyncio.run(overlap())
    try:
        failing()
    except ValueError:
        pass


def many(calls):
    inner(0.05)
    for _ in range(calls):
        tiny()


def deep():
    """Waits on more stacks than a flame graph has room for."""

    def left(path):
        return step(path)

    def right(path):
        return step(path)

    def step(path):
        return time.sleep(1e-6) if path == 1 else (left if path % 2 else right)(path // 2)

    for path in range(4096, 8192):
        step(path)


def plain():
    compute(0.01)
    time.sleep(0.02)
    tiny()


globals()[NAME] = types.FunctionType(
    plain.__code__.replace(co_name=NAME, co_qualname=NAME, co_filename=NAME), globals()
)


def oddly_named():
    for _ in range(5):
        globals()[NAME]()
