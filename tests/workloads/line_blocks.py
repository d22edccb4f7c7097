"""Blocks of lines to trace. Each runs from a line marked `# NAME` to one marked `# /NAME`."""

import asyncio
import collections
import contextlib
import time

calls = collections.Counter()
errors = collections.Counter()


def ways_out(way):
    for _ in range(2):
        time.sleep(0.004)
        calls["exits"] += 1  # exits
        time.sleep(0.002)
        if way == "return":
            return
        if way == "break":
            break
        if way == "continue":
            continue
        if way == "raise":
            errors["exits"] += 1
            raise ValueError  # /exits
        time.sleep(0.004)


def caught():
    try:
        with contextlib.nullcontext():
            calls["caught"] += 1  # caught
            errors["caught"] += 1
            time.sleep(0.002)
            int("x")  # /caught
    except ValueError:
        time.sleep(0.004)


def loops():
    calls["loop"] += 1
    for _ in range(2):  # loop
        calls["inner"] += 1  # inner
        time.sleep(0.001)  # /inner
        [None for _ in range(3)]  # /loop
    time.sleep(0.004)


async def awaits():
    await asyncio.sleep(0.004)
    calls["awaits"] += 1  # awaits
    await asyncio.sleep(0.002)  # /awaits
    await asyncio.sleep(0.004)


# whole
def whole():
    """A range of lines around a whole definition means its body."""
    calls["whole"] += 1
    time.sleep(0.002)  # /whole


def short(): calls.update(["short"]), time.sleep(0.002)  # short # /short  # fmt: skip


def run():
    async def several():
        await asyncio.gather(awaits(), awaits())

    for way in ("end", "return", "break", "continue", "raise"):
        with contextlib.suppress(ValueError):
            ways_out(way)
        caught(), loops(), whole(), short(), asyncio.run(several())
    return {name: [calls[name], errors[name]] for name in calls}


if __name__ == "__main__":
    print(1, flush=True)
    for _ in range(3):
        time.sleep(0.002)  # script # /script
