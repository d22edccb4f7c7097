"""Times a batch of calls. Like `timeit`, it generates the source of the timed loop."""

from __future__ import annotations

import itertools
import sys
import time

from perfx_worker.frameworks import device_waits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

# All of the worker's code is compiled under this file name.
OWN_FILE = "<perfx>"

# The statement that makes one complete call, for each kind of function.
CALL_STATEMENTS = {
    "function": "{keep_result}function({parameters})",
    "generator": "for _ in function({parameters}): pass",
    "coroutine": "{keep_result}await function({parameters})",
    "async generator": "async for _ in function({parameters}): pass",
}
ASYNC_KINDS = ("coroutine", "async generator")
LOOP = """{define} loop(function, arguments, calls, clock, wait_for_devices):
    ({parameters}) = arguments
    result = None
    start = clock()
    for {loop_target} in calls:
        {call}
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


def kind_of(result: Any) -> str:
    """Returns the kind of a function, given what a call of it has returned."""
    if hasattr(type(result), "__await__"):
        return "coroutine"
    kinds = {"generator": "generator", "async_generator": "async generator"}
    return kinds.get(type(result).__name__, "function")


def compile_loop(kind: str, arity: int, is_fresh: bool, keeps_result: bool, waits: bool) -> Any:
    """Returns a loop with only the steps that are needed, since every step is timed."""
    parameters = "".join(f"argument_{index}, " for index in range(arity))
    keep_result = "result = " if keeps_result else ""
    source = LOOP.format(
        define="async def" if kind in ASYNC_KINDS else "def",
        parameters=parameters,
        loop_target=f"({parameters})" if is_fresh else "_",
        call=CALL_STATEMENTS[kind].format(keep_result=keep_result, parameters=parameters),
        wait="wait_for_devices(result)" if waits else "",
    )
    namespace: dict[str, Any] = {}
    exec(compile(source, OWN_FILE, "exec"), namespace)
    return namespace["loop"]


class BatchRunner:
    """Keeps the compiled loops and the event loop from one batch to the next."""

    def __init__(self) -> None:
        self.kind = "function"
        self._loops: dict[tuple[str, int, bool, bool, bool], Any] = {}
        self._event_loop: Any = None

    def run(
        self,
        function: Any,
        arguments: tuple[Any, ...],
        calls: int | list[tuple[Any, ...]],
        before_waiting: Callable[[], object] = tuple,
    ) -> Any:
        """Returns the nanoseconds that the calls take, with any work that they queue on devices.

        `calls` is a number of calls with `arguments`, or a list of fresh arguments for each call.
        """
        waits = device_waits()
        # JAX waits for arrays and not for a device, so it needs the last call's result.
        keeps_result = "jax" in sys.modules
        variant = (self.kind, len(arguments), isinstance(calls, list), keeps_result, bool(waits))
        if variant not in self._loops:
            self._loops[variant] = compile_loop(*variant)
        loop = self._loops[variant]
        each_call = calls if isinstance(calls, list) else itertools.repeat(None, calls)

        def wait_for_devices(result: Any) -> None:
            before_waiting()
            for wait in waits:
                wait(result)

        batch = (loop, function, arguments, each_call, time.perf_counter_ns, wait_for_devices)
        if self.kind in ASYNC_KINDS:
            return self._get_event_loop().run_until_complete(await_batch(*batch))
        return run_batch(*batch)

    def call_first(self, function: Any, arguments: tuple[Any, ...]) -> Any:
        """Makes one complete call, sets `kind` by its result, and returns that result."""
        result = self._start_call(function, arguments)
        self.kind = kind_of(result)
        # Calling a generator function or a coroutine function does not run its body. A batch of one
        # call runs `result` to its end.
        self.run(lambda: result, (), 1)
        return result

    def _start_call(self, function: Any, arguments: tuple[Any, ...]) -> Any:
        """Calls `function`, and returns its result without awaiting or iterating it.

        A plain function that creates a task or a future needs a running event loop. If the call
        fails for lack of one, this returns a coroutine that repeats the call inside the loop.
        """

        async def in_the_loop() -> Any:
            return await function(*arguments)

        if "asyncio" in sys.modules:
            self._get_event_loop()
        try:
            return function(*arguments)
        except RuntimeError as error:
            # asyncio raises a plain RuntimeError here, so only its text identifies it.
            if str(error) != "no running event loop":
                raise
        return in_the_loop()

    def _get_event_loop(self) -> Any:
        if self._event_loop is None:
            import asyncio

            self._event_loop = asyncio.new_event_loop()
            asyncio.set_event_loop(self._event_loop)
        return self._event_loop
