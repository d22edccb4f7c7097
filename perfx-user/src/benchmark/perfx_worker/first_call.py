"""Makes a function's first call, and finds out from its result what a complete call is."""

from __future__ import annotations

import io
import re
import signal
import sys

from perfx_worker.batch import values_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perfx_worker.batch import BatchRunner
    from perfx_worker.case import Arguments

# This is a flag of a code object, as the `inspect` module documents it.
GENERATOR = 0x20
MAX_ITEMS = 10_000_000
# An iterator that is no generator may wait for each item for ever, so it also has a time limit.
MAX_ITERATOR_SECONDS = 5
# Objects of these classes describe work that runs only when the object is used. Each class is given
# by its top-level package and its name.
LAZY_CLASSES = {
    ("_duckdb", "DuckDBPyRelation"),
    ("celery", "AsyncResult"),
    ("concurrent", "Future"),
    ("django", "QuerySet"),
    ("django", "RawQuerySet"),
    ("django", "SimpleTemplateResponse"),
    ("django", "StreamingHttpResponse"),
    ("duckdb", "DuckDBPyRelation"),
    ("ibis", "Expr"),
    ("multiprocessing", "ApplyResult"),
    ("pyspark", "DataFrame"),
    ("sqlalchemy", "Query"),
    ("starlette", "StreamingResponse"),
    ("tensorflow", "DatasetV2"),
    ("torch", "DataLoader"),
}


def call_first(runner: BatchRunner, function: Any, arguments: Arguments) -> Any:
    """Makes one complete call, and returns its result. This sets the runner's kind and limit."""
    result = start_call(runner, function, arguments)
    runner.kind = kind_of(result, arguments)
    runner.max_items = None
    if runner.kind == "generator":
        runner.max_items = consume(result)
    elif runner.kind == "iterator":
        try:
            runner.max_items = consume_in_time(result)
        except (Exception, OutOfTime):
            # The caller is not meant to consume this iterator, or not at once.
            runner.kind = "function"
    # A batch of one call runs a coroutine to its end, and waits for the devices.
    runner.run(lambda: result if runner.max_items is None else (), ((), {}))
    return result


def start_call(runner: BatchRunner, function: Any, arguments: Arguments) -> Any:
    """Calls `function`, and returns its result without awaiting or iterating it.

    A plain function that creates a task or a future needs a running event loop. If the call fails
    for lack of one, this returns a coroutine that repeats the call inside the loop.
    """

    async def in_the_loop() -> Any:
        return await function(*arguments[0], **arguments[1])

    if "asyncio" in sys.modules:
        runner.event_loop()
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


def lazy_type(result: Any, arguments: Arguments) -> str | None:
    """Returns the name of the result's type, if that is one which defers work until it is used."""
    kind = type(result)
    classes = {(str(one.__module__).partition(".")[0], one.__name__) for one in kind.__mro__}
    # xarray's objects have dask's method even when they hold their data.
    is_dask = hasattr(kind, "__dask_graph__") and result.__dask_graph__() is not None
    is_iterator = hasattr(kind, "__anext__") or kind_of(result, arguments) == "iterator"
    is_named_so = re.match("(Lazy|Deferred)([A-Z]|$)", kind.__name__)
    is_lazy = classes & LAZY_CLASSES or is_dask or is_iterator or is_named_so
    return kind.__name__ if is_lazy or only_iterates(kind) else None


def only_iterates(kind: type) -> bool:
    """Whether a class has no length or fields to read, and computes items when it is iterated."""
    code = getattr(getattr(kind, "__iter__", None), "__code__", None)
    has_items = any(hasattr(kind, name) for name in ("__len__", "__getitem__", "model_fields"))
    return code is not None and bool(code.co_flags & GENERATOR) and not has_items
