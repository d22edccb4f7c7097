"""Makes a function's first call, and finds out from its result what a complete call is."""

from __future__ import annotations

import io
import signal
import sys
from time import perf_counter_ns

from perfx_worker.batch import values_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perfx_worker.batch import BatchRunner
    from perfx_worker.case import Arguments

MAX_ITEMS = 10_000_000
# An iterator that is no generator may wait for each item for ever, so it also has a time limit.
MAX_ITERATOR_SECONDS = 5


def call_first(runner: BatchRunner, function: Any, arguments: Arguments) -> tuple[Any, int, bool]:
    """Makes one complete call, and sets the runner's kind and limit by its result.

    Returns that result, the call's time, and whether the call has imported a module.
    """
    if "asyncio" in sys.modules:
        runner.event_loop()
    modules = len(sys.modules)
    start = perf_counter_ns()
    # The result stays alive, so that freeing it is not timed.
    result = start_call(function, arguments)
    wall_ns = perf_counter_ns() - start
    runner.kind = kind_of(result, arguments)
    runner.max_items = None
    if runner.kind in ("generator", "iterator"):
        wall_ns += time_items(runner, result)
    # A batch of one call runs a coroutine to its end, and waits for the devices.
    wall_ns += runner.run(lambda: result if runner.max_items is None else (), ((), {}))
    return result, wall_ns, len(sys.modules) != modules


def time_items(runner: BatchRunner, iterator: Any) -> int:
    """Consumes the iterator that a first call has returned, and returns the time that it took."""
    start = perf_counter_ns()
    if runner.kind == "generator":
        runner.max_items = consume(iterator)
    else:
        try:
            runner.max_items = consume_in_time(iterator)
        except (Exception, OutOfTime):
            # The caller is not meant to consume this iterator, or not at once.
            runner.kind = "function"
            return 0
    return perf_counter_ns() - start


def start_call(function: Any, arguments: Arguments) -> Any:
    """Calls `function`, and returns its result without awaiting or iterating it.

    A plain function that creates a task or a future needs a running event loop. If the call fails
    for lack of one, this returns a coroutine that repeats the call inside the loop.
    """

    async def in_the_loop() -> Any:
        return await function(*arguments[0], **arguments[1])

    try:
        return function(*arguments[0], **arguments[1])
    except RuntimeError as error:
        # asyncio raises a plain RuntimeError here, so only its text identifies it.
        if str(error) != "no running event loop":
            raise
    return in_the_loop()


def kind_of(result: Any, arguments: Arguments) -> str:
    """Returns the kind of a function, given what a call of it has returned."""
    if hasattr(type(result), "__await__"):
        return "coroutine"
    kinds = {"generator": "generator", "async_generator": "async generator"}
    if type(result).__name__ in kinds:
        return kinds[type(result).__name__]
    # Reading a file is no part of opening it, and an argument that comes back has deferred nothing.
    if isinstance(result, io.IOBase) or any(result is value for value in values_of(arguments)):
        return "function"
    is_iterator = hasattr(type(result), "__next__") and hasattr(type(result), "__iter__")
    return "iterator" if is_iterator else "function"


def consume(iterator: Any) -> int | None:
    """Runs an iterator to its end. Returns `MAX_ITEMS` if it has not ended by then."""
    for items, _ in enumerate(iterator, 1):
        if items == MAX_ITEMS:
            return items
    return None


class OutOfTime(BaseException):
    """An iterator has not ended in time. The user's `except Exception` does not catch this."""


def consume_in_time(iterator: Any) -> int | None:
    def give_up(*_: Any) -> None:
        raise OutOfTime

    previous = signal.signal(signal.SIGALRM, give_up)
    signal.alarm(MAX_ITERATOR_SECONDS)
    try:
        return consume(iterator)
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous)
