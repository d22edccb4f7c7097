"""Calls a function for `benchmark` and `complexity`, with the code of the command's worker."""

from __future__ import annotations

import collections
import contextvars
import json
import sys
from typing import TYPE_CHECKING, Any

from perfx_worker.arguments import input_size, with_copies
from perfx_worker.batch import BatchRunner, values_of
from perfx_worker.describe import checksum_of_file
from perfx_worker.first_call import call_first
from perfx_worker.lazy import lazy_type
from perfx_worker.snapshot import CHANGED, Snapshot

from perfx._functions import name_of, source_of

if TYPE_CHECKING:
    from collections.abc import Callable

    from perfx_worker.case import Arguments

PLAIN_CONTAINERS = (list, dict, set, bytearray, collections.deque)


class PrivateLoop:
    """An event loop that leaves the program's own alone."""

    def __init__(self) -> None:
        self._loop: Any = None

    def run_until_complete(self, coroutine: Any) -> Any:
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        self._loop = self._loop or asyncio.new_event_loop()
        if asyncio._get_running_loop() is None:
            return self._loop.run_until_complete(coroutine)
        # A notebook's thread already runs a loop, and cannot run a second one.
        with ThreadPoolExecutor(1) as thread:
            run = contextvars.copy_context().run
            return thread.submit(run, self._loop.run_until_complete, coroutine).result()

    def close(self) -> None:
        if self._loop:
            self._loop.close()


class Runner(BatchRunner):
    def __init__(self, loop: PrivateLoop) -> None:
        super().__init__()
        self._event_loop = loop


def is_plain_data(value: object) -> bool:
    """Any other object may be huge or hold a resource, so perfx does not copy it unasked."""
    array = getattr(sys.modules.get("numpy"), "ndarray", None)
    return isinstance(value, PLAIN_CONTAINERS) or type(value) is array


class Subject:
    """A function with one input. Making this makes the first call, which shows how it behaves.

    `make_fresh` gives the arguments as they were before that call. It gets the places of those
    that a call changes, and returns None if it cannot make them anew.
    """

    def __init__(
        self,
        function: Any,
        arguments: Arguments,
        make_fresh: Callable[[list[int]], Arguments | None],
        loop: PrivateLoop,
    ) -> None:
        self.function = function
        self.runner = Runner(loop)
        self._arguments = arguments
        self._make_fresh = make_fresh
        values = values_of(arguments)
        self.size = input_size(values)
        snapshots = list(map(Snapshot, values))
        result, self.first_ns, self.has_imported = call_first(self.runner, function, arguments)
        self._lazy_type = lazy_type(result, arguments) if self.runner.kind == "function" else None
        self._changed = [place for place, one in enumerate(snapshots) if one.change() == CHANGED]
        self.is_fresh = bool(self._changed) and make_fresh(self._changed) is not None
        self.changes_arguments = bool(self._changed)

    def time_calls(self, calls: int) -> int:
        """Returns the nanoseconds that the calls take together."""
        if not self.is_fresh:
            return self.runner.run(self.function, self._arguments, calls)
        fresh = [self._make_fresh(self._changed) or self._arguments for _ in range(calls)]
        return self.runner.run(self.function, self._arguments, list(map(values_of, fresh)))

    def describe(self, warmup: int, loop_ns: float) -> str:
        """Returns the JSON of `Subject` in timed_functions.rs."""
        file, line = source_of(self.function)
        args, kwargs = self._arguments
        described = {
            "name": name_of(self.function),
            "file": file,
            "line": line,
            "digest": checksum_of_file(file),
            "kind": self.runner.kind,
            "has_stale_arguments": self.changes_arguments and not self.is_fresh,
            "input": {
                "setup": "",
                "args": f"({', '.join(map(describe_value, args))})",
                "kwargs": ", ".join(f"{key}={describe_value(one)}" for key, one in kwargs.items()),
                "size": self.size,
                "max_items": self.runner.max_items,
                "lazy_type": self._lazy_type,
                "fresh_args": self.is_fresh,
                "warmup": warmup,
                "loop_ns": loop_ns,
            },
        }
        return json.dumps(described)


def describe_value(value: object) -> str:
    """Gives a value's type and its size. The value itself may be secret, so it is not stored."""
    size = input_size((value,)) if hasattr(value, "__len__") else None
    return type(value).__name__ if size is None else f"{type(value).__name__} of {size}"


def copier(arguments: Arguments) -> Callable[[list[int]], Arguments | None]:
    """Returns a `make_fresh` that copies the plain data among the arguments, as it is now."""
    plain = [place for place, one in enumerate(values_of(arguments)) if is_plain_data(one)]
    try:
        saved = values_of(with_copies(arguments, plain))
    except Exception:
        return lambda _: None

    def make_fresh(changed: list[int]) -> Arguments | None:
        if not set(changed) <= set(plain):
            return None
        args, kwargs = arguments
        values = [
            saved[at] if at in changed else one for at, one in enumerate(values_of(arguments))
        ]
        restored = tuple(values[: len(args)]), dict(zip(kwargs, values[len(args) :]))
        return with_copies(restored, changed)

    return make_fresh
