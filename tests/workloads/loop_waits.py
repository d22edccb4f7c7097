"""Coroutines that wait a known time for what they await, and a known time for their loop."""

import asyncio
import statistics
import time

AWAITED_SECONDS = 0.04
BLOCKED_SECONDS = 0.02


async def waits(awaitable):
    await awaitable
    return time.monotonic()


async def for_a_future():
    """The future is resolved by a callback that then keeps the loop busy."""
    future = asyncio.get_running_loop().create_future()
    task = asyncio.ensure_future(waits(future))
    await asyncio.sleep(AWAITED_SECONDS)
    future.set_result(None)
    ready = time.monotonic()
    time.sleep(BLOCKED_SECONDS)
    return ready, await task


async def for_a_timer():
    """The timer expires while another callback keeps the loop busy."""
    task = asyncio.ensure_future(waits(asyncio.sleep(AWAITED_SECONDS)))
    await asyncio.sleep(0)
    ready = time.monotonic() + AWAITED_SECONDS
    time.sleep(AWAITED_SECONDS + BLOCKED_SECONDS)
    # uvloop's clock is now behind. Without this turn, it would sleep for the timer's whole delay.
    await asyncio.sleep(0)
    return ready, await task


async def on_an_idle_loop():
    resumed = await waits(asyncio.sleep(AWAITED_SECONDS))
    return resumed, resumed


async def measure(scenario):
    suspended, loop_waits = [], []
    for _ in range(5):
        start = time.monotonic()
        ready, resumed = await scenario()
        suspended.append((resumed - start) * 1e9)
        loop_waits.append((resumed - ready) * 1e9)
    return {
        "suspended_ns": statistics.median(suspended),
        "loop_wait_ns": statistics.median(loop_waits),
    }


def choose_loop(name):
    global run_loop
    run_loop = __import__(name).run


def run(scenario):
    return run_loop(measure(scenario))
