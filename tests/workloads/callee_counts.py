"""Entry functions whose callees are called a known number of times, in every kind of context."""

import asyncio
import os
import threading
import time

PAUSE_SECONDS = 0.001


def tiny(number):
    return number + 1


def leaf():
    time.sleep(PAUSE_SECONDS)


def fails():
    time.sleep(PAUSE_SECONDS)
    raise ValueError


def recurse(depth):
    time.sleep(PAUSE_SECONDS)
    return recurse(depth - 1) + 1 if depth else 0


def produce():
    time.sleep(PAUSE_SECONDS)
    yield 1
    yield 2


def middle():
    leaf()
    leaf()


def entry():
    middle()
    try:
        fails()
    except ValueError:
        pass
    total = recurse(2) + sum(produce())
    for _ in range(500):
        total = tiny(total)
    return total


async def awaited():
    await asyncio.sleep(PAUSE_SECONDS)
    leaf()


async def async_entry():
    await awaited()
    await awaited()


async def overlap():
    await asyncio.gather(*[async_entry() for _ in range(4)])


def repeat():
    for _ in range(2):
        assert entry() == 505


def run_in_threads():
    threads = [threading.Thread(target=repeat) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def run():
    """Calls `entry` 10 times, `async_entry` 4 times, and `leaf` once from outside them."""
    repeat()
    run_in_threads()
    child = os.fork()
    if not child:
        repeat()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    asyncio.run(overlap())
    leaf()
    return "done"


if __name__ == "__main__":
    print(os.getpid(), flush=True)
    run()
