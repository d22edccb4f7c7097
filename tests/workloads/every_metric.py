"""Work that gives every metric something to measure, whatever the machine's speed."""

import asyncio
import time


def compute(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(2_000))


def request(index):
    compute(0.01)
    time.sleep(0.06 if index % 8 == 0 else 0.002)
    if index == 3:
        raise LookupError(index)


async def fetch():
    compute(0.03)
    time.sleep(0.01)
    await asyncio.sleep(0.06)


def serve():
    for index in range(24):
        try:
            request(index)
        except LookupError:
            pass
    for _ in range(3):
        asyncio.run(fetch())


def total(items):
    return sum(item * 2 for item in list(items))
