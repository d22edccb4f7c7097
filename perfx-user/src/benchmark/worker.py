"""Calls the user's function as perfx asks. They talk in lines of JSON, on a socket of their own.

This runs in the user's Python, from 3.8 on, and needs only the standard library.
"""

from __future__ import annotations

import binascii
import faulthandler
import itertools
import json
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, Tuple  # noqa: UP035

    # perfx runs those files first, with the same globals.
    from frameworks import cuda_in_use, device_waits
    from lookup import Missing, Refusal, find, layers

    Reply = Dict[str, Any]  # noqa: UP006
    Arguments = Tuple[Any, ...]  # noqa: UP006

OWN_FILE = "<perfx>"
MOST_ITEMS_COMPARED = 1_000_000
MOST_HEAD_START_CYCLES = 400_000_000

# How one call is made, by what it returns.
CALLS = {
    "function": "{kept}function({})",
    "generator": "for _ in function({}): pass",
    "coroutine": "{kept}await function({})",
    "async generator": "async for _ in function({}): pass",
}
LOOP = """{}def loop(function, arguments, rounds, clock, settle):
    {} = arguments
    result = None
    start = clock()
    for {} in rounds:
        {}
    {}
    return clock() - start
"""


def run_batch(loop: Callable[..., int], *arguments: Any) -> int:
    """perfx traces this and the next, so that probes are paid for once for a whole batch."""
    return loop(*arguments)


async def await_batch(loop: Callable[..., Any], *arguments: Any) -> Any:
    return await loop(*arguments)


def reference() -> int:
    """Times fixed work, which shows how fast the machine is just now."""
    start = time.perf_counter_ns()
    for _ in range(12):
        table = {str(number): number * number % 7 for number in range(200)}
        sorted(table, key=table.__getitem__)
    return time.perf_counter_ns() - start


def digest_of(path: str) -> str | None:
    try:
        with open(path, "rb") as file:
            return f"{binascii.crc32(file.read()):08x}"
    except OSError:
        return None


def if_imported(name: str) -> Any:
    parts = name.split(".")
    found = sys.modules.get(parts[0])
    for count, part in enumerate(parts[1:], 2):
        module = sys.modules.get(".".join(parts[:count])) if count < len(parts) else None
        found = module or getattr(found, part, None)
    return found


def is_absent(name: str) -> bool:
    """Whether it is certain, without importing anything, that nothing has this dotted name."""
    import importlib.util

    name = name[:-2] if name.endswith(".*") else name
    top, parent = name.partition(".")[0], name.rpartition(".")[0]
    if top not in sys.modules:
        return importlib.util.find_spec(top) is None
    holder = if_imported(parent)
    if holder is None or if_imported(name) is not None:
        return False
    is_package = hasattr(holder, "__path__")
    return not is_package or parent in sys.modules and importlib.util.find_spec(name) is None


def size_of(value: Any) -> int | None:
    if hasattr(value, "shape") and not hasattr(value, "iloc"):
        return int(__import__("math").prod(value.shape))
    if hasattr(value, "__len__"):
        return len(value)
    return value if type(value) is int and abs(value) < 2**63 else None


def snapshot(value: Any, depth: int = 3) -> Any:
    """Differs after a change to the value, or to the first few of the objects inside it."""
    if hasattr(value, "__next__"):
        # There is no telling whether it was used, so only an argument is taken to have been.
        return object() if depth == 3 else None
    if hasattr(value, "iloc"):
        return value.shape, id(value.index), snapshot(value.head(MOST_ITEMS_COMPARED).to_numpy())
    if type(value).__module__ == "numpy" and hasattr(value, "flat"):
        # A table of mixed types makes its objects anew each time.
        first = value.flat[:MOST_ITEMS_COMPARED]
        return repr(first[:1000].tolist()) if value.dtype.hasobject else first.tobytes()
    if isinstance(value, (list, tuple, dict, set, bytearray)) or type(value).__name__ == "deque":
        items = value.values() if isinstance(value, dict) else value
    elif callable(value) or isinstance(value, type(sys)):
        return None
    else:
        names = [name for name in getattr(value, "__slots__", ()) if not name.startswith("__")]
        slots = [getattr(value, name, None) for name in names]
        items = [*getattr(value, "__dict__", {}).values(), *slots]
    inside = [snapshot(item, depth - 1) for item in itertools.islice(items, 8 if depth else 0)]
    return len(items), hash(tuple(map(id, itertools.islice(items, MOST_ITEMS_COMPARED)))), inside


class Worker:
    """Each public method is a request."""

    def __init__(self) -> None:
        self.inputs: dict[int, Arguments] = {}
        self.loops: dict[tuple[int, ...], Any] = {}
        self.kind = "function"
        self.event_loop: Any = None

    def load(self, name: str, first_folders: list[str], unrepeatable: list[str]) -> Reply:
        sys.path[:0] = [os.getcwd(), *first_folders]
        sys.argv[:] = [name]
        module, self.function, written = find(name)
        top = module.__name__.partition(".")[0]
        self.names = {top: sys.modules[top], **vars(module)}
        inner = written or layers(self.function)[-1]
        code = getattr(inner, "__code__", None)
        # One function can have several names.
        marked = [id(layers(one)[-1]) for one in map(if_imported, unrepeatable) if one is not None]

        def is_marked(layer: Any) -> bool:
            return getattr(layer, "repeatable", True) is False or id(layer) in marked

        file = code.co_filename if code else getattr(module, "__file__", None) or ""
        return {
            "module_file": getattr(module, "__file__", None),
            "file": file,
            "digest": digest_of(file) if code else None,
            "line": code.co_firstlineno if code else 0,
            "is_repeatable": not any(map(is_marked, [*layers(self.function), inner])),
            "defined_as": ".".join(
                str(getattr(inner, key, "")) for key in ("__module__", "__qualname__")
            ),
            "absent_marks": list(filter(is_absent, unrepeatable)),
            "python": sys.version.split()[0],
            "implementation": sys.implementation.name,
            "executable": sys.executable,
            "is_debug_build": hasattr(sys, "gettotalrefcount"),
        }

    def prepare(self, setup: str, arguments: str, workload: str | None) -> Reply:
        def attempt(option: str, work: Callable[[], Any]) -> Any:
            try:
                return work()
            except Refusal:
                raise
            except Exception as error:
                fix = "mend it; it has the module's names, and those that --setup makes"
                raise Refusal(f"{option} failed: {type(error).__name__}: {error}", fix) from None

        attempt("--setup", lambda: exec(compile(setup, "<setup>", "exec"), self.names))
        if workload is None:
            code = attempt("--args", lambda: compile(arguments.strip(), "<args>", "eval"))

            def evaluate(_: int) -> Arguments:
                value = attempt("--args", lambda: eval(code, self.names))
                return value if isinstance(value, tuple) else (value,)

            self.make: Callable[[int], Arguments] = evaluate
        else:
            generate = attempt("--workload", lambda: self._generator(workload.strip()))
            self.make = lambda n: self._as_arguments(attempt("--workload", lambda: generate(n)), n)
        return {}

    def _generator(self, text: str) -> Any:
        parts = text.replace(":", ".", 1).split(".")
        if parts[0] not in ("n", "lambda") and all(part.isidentifier() for part in parts):
            is_known = ":" not in text and (len(parts) == 1 or parts[0] in self.names)
            return eval(text, self.names) if is_known else find(text)[1]
        compile(text, "<workload>", "eval")
        source = text if text.startswith(("lambda ", "lambda:")) else f"lambda n: ({text}\n)"
        return eval(compile(source, "<workload>", "eval"), self.names)

    def _as_arguments(self, value: Any, n: int) -> Arguments:
        """A tuple is the arguments, unless it looks like data: it has n items, or too many."""
        import inspect

        def takes(count: int) -> bool:
            try:
                inspect.signature(self.function).bind(*range(count))
            except (TypeError, ValueError):
                return False
            return True

        if type(value) is tuple and takes(len(value)) and (len(value) != n or not takes(1)):
            return value
        return (value,)

    def first_call(self, n: int) -> Reply:
        """Finds out how the function is to be called, and whether it changes its input."""
        start = time.perf_counter_ns()
        arguments = self.inputs[n] = self.make(n)
        making_ns = time.perf_counter_ns() - start
        sizes = [size for size in map(size_of, arguments) if size is not None]
        sized = [size_of(one) or 0 for one in arguments if hasattr(one, "__len__")]
        before = list(map(snapshot, arguments))
        start = time.perf_counter_ns()
        result = self._call_once(arguments)
        kinds = {"generator": "generator", "async_generator": "async generator"}
        is_awaitable = hasattr(type(result), "__await__")
        self.kind = "coroutine" if is_awaitable else kinds.get(type(result).__name__, "function")
        self._batch(lambda: result, (), 1)
        return {
            "wall_ns": time.perf_counter_ns() - start,
            "kind": self.kind,
            "making_ns": making_ns,
            "size": max(sized or sizes, default=None),
            "changes_input": before != list(map(snapshot, arguments)),
        }

    def _event_loop(self) -> Any:
        if self.event_loop is None:
            import asyncio

            self.event_loop = asyncio.new_event_loop()
            asyncio.set_event_loop(self.event_loop)
        return self.event_loop

    def _call_once(self, arguments: Arguments) -> Any:
        """What makes a task or a future needs the loop, though it is no coroutine itself."""

        async def in_the_loop() -> Any:
            return await self.function(*arguments)

        if "asyncio" in sys.modules:
            self._event_loop()
        try:
            return self.function(*arguments)
        except RuntimeError as error:
            if str(error) != "no running event loop":
                raise
        return in_the_loop()

    def _batch(
        self,
        function: Any,
        arguments: Arguments,
        rounds: int | list[Arguments],
        before_waiting: Callable[[], object] = tuple,
    ) -> Any:
        """The loop is timeit's. `rounds` is a count, or the arguments for each call."""
        is_async = self.kind in ("coroutine", "async generator")
        waits = device_waits()
        # JAX waits for arrays, and not for a device.
        key = (len(arguments), isinstance(rounds, list), "jax" in sys.modules, bool(waits))
        if key not in self.loops:
            names = "".join(f"argument_{index}, " for index in range(len(arguments)))
            each, call = (
                f"({names})" if key[1] else "_",
                CALLS[self.kind].format(names, kept="result = " * key[2]),
            )
            made: dict[str, Any] = {}
            source = LOOP.format(
                "async " * is_async, f"({names})", each, call, "settle(result)" * key[3]
            )
            exec(compile(source, OWN_FILE, "exec"), made)
            self.loops[key] = made["loop"]
        repeats = rounds if isinstance(rounds, list) else itertools.repeat(None, rounds)

        def settle(result: Any) -> None:
            before_waiting()
            for wait in waits:
                wait(result)

        given = (self.loops[key], function, arguments, repeats, time.perf_counter_ns, settle)
        if not is_async:
            return run_batch(*given)
        return self._event_loop().run_until_complete(await_batch(*given))

    def _input(self, n: int, calls: int, is_fresh: bool) -> tuple[Arguments, Any]:
        if is_fresh:
            self.inputs.pop(n, None)
            rounds = self._make_all(n, calls)
            return rounds[0], rounds
        if n not in self.inputs:
            self.inputs[n] = self._make_all(n, 1)[0]
        return self.inputs[n], calls

    def _make_all(self, n: int, count: int) -> list[Arguments]:
        """A device may still be making them, which must not count for the function."""
        made = [self.make(n) for _ in range(count)]
        for wait in device_waits():
            wait(None)
        return made

    def time(self, n: int, kind: str, calls: int, is_fresh: bool, cpu: int | None) -> Reply:
        if kind != self.kind:
            self.kind, self.loops = kind, {}
        allowed = os.sched_getaffinity(0)
        if cpu in allowed:
            # This moves the thread there, and leaves it free to start others elsewhere.
            os.sched_setaffinity(0, {cpu})
            os.sched_setaffinity(0, allowed)
        start = time.perf_counter_ns()
        arguments, rounds = self._input(n, calls, is_fresh)
        making_ns, cpu_start = time.perf_counter_ns() - start, time.process_time_ns()
        wall_ns = self._batch(self.function, arguments, rounds)
        cpu_ns = time.process_time_ns() - cpu_start
        return {"wall_ns": wall_ns, "cpu_ns": cpu_ns, "making_ns": making_ns if is_fresh else 0}

    def reference(self) -> Reply:
        return {"value": min(reference(), reference())}

    def empty_loop(self) -> Reply:
        def once() -> int:
            start = time.perf_counter_ns()
            for _ in itertools.repeat(None, 20_000):
                pass
            return time.perf_counter_ns() - start

        return {"value": min(once() for _ in range(3)) / 20_000}

    def peak_memory(self, n: int, is_fresh: bool) -> Reply:
        import tracemalloc

        def peak(function: Any) -> int:
            tracemalloc.start()
            try:
                self._batch(function, arguments, rounds)
                return tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()

        async def no_result(*_: Any) -> None:
            pass

        arguments, rounds = self._input(n, 1, is_fresh)
        idle: Any = no_result if self.kind == "coroutine" else lambda *_: ()
        own = 0 if self.kind == "async generator" else min(peak(idle), peak(idle))
        return {"value": max(peak(self.function) - own, 0)}

    def on_gpu(self, n: int, is_fresh: bool, wall_ns: float) -> Reply:
        """One more call, between two CUDA events. `wall_ns` is about how long it takes."""
        cuda = cuda_in_use()
        if cuda is None:
            return {}
        arguments, rounds = self._input(n, 1, is_fresh)
        start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
        cuda.reset_peak_memory_stats()

        def between_events(*given: Any) -> Any:
            if hasattr(cuda, "_sleep"):
                # The kernels queue up behind this one, so the time to launch them is not counted.
                cuda._sleep(int(min(4 * wall_ns + 200_000, MOST_HEAD_START_CYCLES)))
            start.record()
            return self.function(*given)

        self._batch(between_events, arguments, rounds, before_waiting=end.record)
        return {"time_ns": 1e6 * start.elapsed_time(end), "peak_bytes": cuda.max_memory_allocated()}

    def peak_rss(self) -> Reply:
        with open("/proc/self/status", "rb") as status:
            return {"value": 1024 * int(status.read().partition(b"VmHWM:")[2].split()[0])}

    def modules(self) -> Reply:
        """The file of each module that has one."""
        loaded = [(name, getattr(one, "__dict__", {})) for name, one in list(sys.modules.items())]
        files = [(name, names.get("__file__")) for name, names in loaded]
        return {"value": {name: os.path.realpath(at) for name, at in files if isinstance(at, str)}}


def describe(error: BaseException) -> Reply:
    if isinstance(error, Refusal):
        return {"refusal": list(error.args), "is_missing": isinstance(error, Missing)}
    import traceback

    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename == OWN_FILE:
        frames = frames.tb_next
    return {
        "raised": traceback.format_exception_only(type(error), error)[-1].strip()[:1000],
        "traceback": "".join(traceback.format_exception(type(error), error, frames))[-16_000:],
        "is_missing": isinstance(error, ModuleNotFoundError),
        "is_too_large": isinstance(error, (RecursionError, MemoryError, OverflowError)),
    }


def serve(descriptor: int, dump_signal: int) -> None:
    os.set_inheritable(descriptor, False)
    faulthandler.enable()
    faulthandler.register(dump_signal)
    worker, pid = Worker(), os.getpid()
    with open(descriptor, "rb") as requests, open(os.dup(descriptor), "wb") as replies:
        for line in requests:
            request = json.loads(line)
            try:
                reply = getattr(worker, request.pop("do"))(**request)
            except BaseException as error:
                reply = describe(error)
            if os.getpid() != pid:
                os._exit(0)
            replies.write(json.dumps(reply, ensure_ascii=False).encode(errors="replace") + b"\n")
            replies.flush()


if __name__ == "__main__":
    serve(int(sys.argv[1]), int(sys.argv[2]))
