"""Times a batch of calls. Like `timeit`, it generates the source of the timed loop."""

from __future__ import annotations

import sys
from itertools import islice, repeat
from keyword import iskeyword
from time import perf_counter_ns, process_time_ns

from perfx_worker.frameworks import device_waits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perfx_worker.case import Arguments

# All of the worker's code is compiled under this file name.
OWN_FILE = "<perfx>"

# The statement that makes one complete call, for each kind of function.
CALL_STATEMENTS = {
    "function": "{keep_result}{call}",
    "generator": "for _ in {call}: pass",
    "iterator": "for _ in {call}: pass",
    "coroutine": "{keep_result}await {call}",
    "async generator": "async for _ in {call}: pass",
}
ASYNC_KINDS = ("coroutine", "async generator")
LOOP = """{define} loop(function, arguments, calls, clock, wait_for_devices):
    ({variables}) = arguments
    result = None
    start = clock()
    for {loop_target} in calls:
        {statement}
    {wait}
    return clock() - start
"""


def run_batch(loop: Callable[..., int], *arguments: Any) -> int:
    """Runs one batch.

    perfx traces this instead of the user's function, so the probes' cost is paid once per batch.
    """
    return loop(*arguments)


async def await_batch(loop: Callable[..., Any], *arguments: Any) -> Any:
    """This is `run_batch` for the asynchronous kinds of function."""
    return await loop(*arguments)


def values_of(arguments: Arguments) -> tuple[Any, ...]:
    """Returns the positional arguments, followed by the values of the keyword arguments."""
    return (*arguments[0], *arguments[1].values())


def call_source(positional: int, keywords: tuple[str, ...]) -> str:
    """Returns a call as a user would write it, since unpacking the arguments would be timed too."""
    parts = [f"argument_{index}" for index in range(positional)]
    for index, name in enumerate(keywords, positional):
        is_plain = name.isidentifier() and not iskeyword(name)
        parts.append(
            f"{name}=argument_{index}" if is_plain else f"**{{{name!r}: argument_{index}}}"
        )
    return f"function({', '.join(parts)})"


def compile_loop(
    kind: str,
    max_items: int | None,
    positional: int,
    keywords: tuple[str, ...],
    is_fresh: bool,
    keeps_result: bool,
    waits: bool,
) -> Any:
    """Returns a loop with only the steps that are needed, since every step is timed."""
    variables = "".join(f"argument_{index}, " for index in range(positional + len(keywords)))
    call = call_source(positional, keywords)
    if max_items is not None:
        call = f"islice({call}, {max_items})"
    keep_result = "result = " if keeps_result else ""
    source = LOOP.format(
        define="async def" if kind in ASYNC_KINDS else "def",
        variables=variables,
        loop_target=f"({variables})" if is_fresh else "_",
        statement=CALL_STATEMENTS[kind].format(keep_result=keep_result, call=call),
        wait="wait_for_devices(result)" if waits else "",
    )
    namespace: dict[str, Any] = {"islice": islice}
    exec(compile(source, OWN_FILE, "exec"), namespace)
    return namespace["loop"]


class BatchRunner:
    """Keeps the compiled loops and the event loop from one batch to the next."""

    def __init__(self) -> None:
        self.kind = "function"
        # How many items to take from an iterator, if not all of them.
        self.max_items: int | None = None
        # The CPU time of the latest batch.
        self.cpu_ns = 0
        self._loops: dict[tuple[Any, ...], Any] = {}
        self._event_loop: Any = None

    def run(
        self,
        function: Any,
        arguments: Arguments,
        calls: int | list[tuple[Any, ...]] = 1,
        before_waiting: Callable[[], object] = tuple,
    ) -> int:
        """Returns the nanoseconds that the calls take, with any work that they queue on devices.

        `calls` is a number of calls with `arguments`, or a list of fresh values for each call.
        """
        run_calls = self.ready(function, arguments, calls, before_waiting)
        cpu_start = process_time_ns()
        wall_ns = run_calls()
        self.cpu_ns = process_time_ns() - cpu_start
        return wall_ns

    def ready(
        self,
        function: Any,
        arguments: Arguments,
        calls: int | list[tuple[Any, ...]] = 1,
        before_waiting: Callable[[], object] = tuple,
    ) -> Callable[[], int]:
        """Prepares what `run` does, and returns a function that only makes the calls."""
        waits = device_waits()
        # JAX waits for arrays and not for a device, so it needs the last call's result.
        keeps_result = "jax" in sys.modules
        signature = (len(arguments[0]), tuple(arguments[1]), isinstance(calls, list))
        variant = (self.kind, self.max_items, *signature, keeps_result, bool(waits))
        if variant not in self._loops:
            self._loops[variant] = compile_loop(*variant)
        loop = self._loops[variant]
        each_call = calls if isinstance(calls, list) else repeat(None, calls)

        def wait_for_devices(result: Any) -> None:
            before_waiting()
            for wait in waits:
                wait(result)

        batch = (loop, function, values_of(arguments), each_call, perf_counter_ns, wait_for_devices)
        if self.kind in ASYNC_KINDS:
            event_loop = self.event_loop()
            return lambda: event_loop.run_until_complete(await_batch(*batch))
        return lambda: run_batch(*batch)

    def event_loop(self) -> Any:
        """Returns the thread's event loop, which the benchmark's own setup may have made."""
        if self._event_loop is None:
            import asyncio
            import warnings

            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    self._event_loop = asyncio.get_event_loop()
            except RuntimeError:
                pass
            if self._event_loop is None or self._event_loop.is_closed():
                self._event_loop = asyncio.new_event_loop()
                asyncio.set_event_loop(self._event_loop)
        return self._event_loop
