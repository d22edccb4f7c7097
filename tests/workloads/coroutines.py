"""Coroutines and generators that count and time themselves."""

import asyncio
import contextlib
import time

import service
from ground_truth import enter, fail, leave


async def request(index):
    start = enter()
    try:
        await asyncio.sleep(0.05 + index % 50 / 1000)
        await asyncio.sleep(3600 if index % 10 == 3 else 0)
        if index % 7 == 0:
            raise ValueError
    except BaseException:
        fail(start)
        raise
    leave(start)


def run_requests(times):
    """Runs interleaved coroutines, made long before they start and kept long after they end."""

    async def awaiting(coroutine):
        await coroutine

    async def main():
        coroutines = [request(index) for index in range(times)]
        await asyncio.sleep(0.03)
        tasks = [
            asyncio.ensure_future(one if index % 2 else awaiting(one))
            for index, one in enumerate(coroutines)
        ]
        # These two coroutines never take a step, so they do not count as calls.
        asyncio.ensure_future(request(0)).cancel()
        request(0).close()
        await asyncio.wait([task for index, task in enumerate(tasks) if index % 10 != 3])
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await asyncio.sleep(0.03)

    asyncio.run(main())


async def quick(index):
    start = enter()
    if index % 3 == 0:
        raise fail(start)
    leave(start)


def run_quick(times):
    async def main():
        for index in range(times):
            with contextlib.suppress(ValueError):
                await quick(index)

    asyncio.run(main())


def numbers(count):
    start = enter()
    try:
        yield from range(2)
        if count < 0:
            raise ValueError
        yield count
    except ValueError:
        fail(start)
        raise
    except GeneratorExit:
        leave(start)
        raise
    leave(start)


def run_generators(times):
    for _ in range(times):
        list(numbers(1))
        numbers(1)
        next(numbers(1))
        with contextlib.suppress(ValueError):
            list(numbers(-1))


def unguarded():
    """Has no exception handler, so some Python versions close it without resuming it."""
    leave(enter())
    yield 1
    yield 2


def run_abandoned(times):
    for _ in range(times):
        list(unguarded())
        next(unguarded())
        closed = unguarded()
        next(closed)
        closed.close()


async def stream():
    start = enter()
    for index in range(3):
        await asyncio.sleep(0)
        yield index
    leave(start)


def run_streams(times):
    async def main():
        for _ in range(times):
            async for _ in stream():
                pass

    asyncio.run(main())


async def endless():
    leave(enter())
    while True:
        yield


def run_dropped_streams(times):
    async def take_one():
        async for _ in endless():
            break

    async def main():
        for _ in range(times):
            await take_one()
            await asyncio.sleep(0)
        await asyncio.sleep(0.001)

    asyncio.run(main())
    # With no event loop to close it later, the async generator is closed as it is freed.
    for _ in range(times):
        try:
            take_one().send(None)
        except StopIteration:
            pass


async def computes_and_waits():
    service.compute(0.003)
    await asyncio.sleep(0.02)
    service.compute(0.002)


def computes_and_yields():
    service.compute(0.003)
    yield
    service.compute(0.002)


def run_beside_a_busy_task():
    """Makes calls that compute for 5 ms, while other code on their thread computes for 20 ms."""

    async def busy_task():
        service.compute(0.02)

    async def main():
        for _ in range(9):
            await asyncio.gather(computes_and_waits(), busy_task())
            for _ in computes_and_yields():
                service.compute(0.02)

    asyncio.run(main())


def cooperates():
    import gevent

    service.compute(0.003)
    gevent.sleep(0.001)
    service.compute(0.002)


def run_under_gevent():
    import gevent

    for _ in range(9):
        gevent.joinall([gevent.spawn(cooperates), gevent.spawn(service.compute, 0.02)])


def leaf():
    time.sleep(0.002)


async def parent():
    leaf()
    await asyncio.sleep(0.005)
    leaf()


def run_parents_and_leaves():
    """Runs ten parents, and ten unrelated calls of `leaf` while the parents are suspended."""

    async def unrelated():
        leaf()

    async def main():
        await asyncio.gather(*(work() for _ in range(10) for work in (parent, unrelated)))

    asyncio.run(main())


async def waits(event):
    await event.wait()


def leave_in_flight(count):
    """Starts coroutines that go on waiting, and returns a function that lets them end."""
    loop = asyncio.new_event_loop()

    async def start():
        event = asyncio.Event()
        return event, asyncio.gather(*(waits(event) for _ in range(count)))

    event, everything = loop.run_until_complete(start())
    loop.run_until_complete(asyncio.sleep(0))
    return lambda: (event.set(), len(loop.run_until_complete(everything)))[1]
