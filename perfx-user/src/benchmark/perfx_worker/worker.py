"""Handles each kind of request. ../worker/protocol.rs defines the requests and their replies."""

from __future__ import annotations

import os
import sys

from perfx_worker.caller import Caller
from perfx_worker.case import Case
from perfx_worker.describe import describe_function, describe_interpreter, module_files
from perfx_worker.frameworks import cuda_in_use
from perfx_worker.inputs import maker_from_args, maker_from_workload, run_setup
from perfx_worker.lookup import find, layers
from perfx_worker.memory import ResidentMemory, peak_of_call
from perfx_worker.reference import time_empty_loop, time_reference_work
from perfx_worker.repeatable import is_absent, is_repeatable
from perfx_worker.work import count

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perfx_worker.caller import Batch
    from perfx_worker.case import Arguments

MAX_GPU_DELAY_CYCLES = 400_000_000
SMALL_PEAK_BYTES = 256_000


def describe(function: Any, written: Any, module: Any, unrepeatable: list[str]) -> dict[str, Any]:
    return {
        **describe_function(module, written),
        **describe_interpreter(),
        "is_repeatable": is_repeatable([*layers(function), written], unrepeatable),
        "absent_marks": list(filter(is_absent, unrepeatable)),
    }


class Worker:
    """Each public method but `open` handles the request of its name.

    For a function, perfx sends `load` and then `prepare` first. In a suite, the server calls `open`
    for each benchmark.
    """

    def __init__(self) -> None:
        self.memory = ResidentMemory()

    def load(self, name: str, unrepeatable: list[str]) -> dict[str, Any]:
        sys.argv[:] = [name]
        module, self.function, written = find(name)
        package = module.__name__.partition(".")[0]
        # The code in `--setup`, `--args`, `--kwargs` and `--workload` runs with these globals.
        self.names = {package: sys.modules[package], **vars(module)}
        self.written = written or layers(self.function)[-1]
        return describe(self.function, self.written, module, unrepeatable)

    def prepare(self, setup: str, args: str, kwargs: str, workload: str | None) -> None:
        run_setup(setup, self.names)
        if workload is None:
            make = maker_from_args(args, kwargs, self.names)
        else:
            make = maker_from_workload(workload, self.names, self.function)
        self.caller = Caller(Case(self.function, make, self.written))

    def open(self, case: Case, unrepeatable: list[str]) -> dict[str, Any]:
        self.caller = Caller(case)
        module = sys.modules.get(getattr(case.written, "__module__", ""))
        described = describe(case.function, case.written, module, unrepeatable)
        return {**described, "is_single_call": case.is_single_call}

    def close(self) -> None:
        """Frees the benchmark's arguments, and keeps its memory out of the next one's peak."""
        del self.caller
        self.memory.forget_peak()

    def _caller_for(self, batch: Batch) -> Caller:
        self.caller.runner.kind = batch["kind"]
        self.caller.runner.max_items = batch["max_items"]
        return self.caller

    def first_call(self, batch: Batch, measures_memory: bool) -> dict[str, Any]:
        return self.caller.first_call(batch, self.memory if measures_memory else None)

    def prime(self, batch: Batch, measures_memory: bool) -> dict[str, Any]:
        return self.caller.prime(batch, self.memory if measures_memory else None)

    def time_batch(self, batch: Batch, cpu: int | None) -> dict[str, int]:
        allowed = os.sched_getaffinity(0)
        if cpu in allowed:
            # Pinning moves this thread to `cpu`. It is unpinned again at once, so that any threads
            # that the function starts can use every CPU.
            os.sched_setaffinity(0, {cpu})
            os.sched_setaffinity(0, allowed)
        return self._caller_for(batch).time_batch(batch)

    def time_reference(self) -> int:
        return min(time_reference_work(), time_reference_work())

    def time_empty_loop(self) -> float:
        return min(time_empty_loop() for _ in range(3))

    def peak_memory(self, batch: Batch) -> int:
        caller = self._caller_for(batch)

        def measure(arguments: Arguments) -> int:
            return peak_of_call(caller.runner, caller.case.function, arguments)

        peak = caller.call_once(batch, measure)
        # Python's free lists may be empty at first, and refilling them is no cost of the function.
        # That shows only in a small peak, which is measured again if the function is quick.
        if peak < SMALL_PEAK_BYTES and batch["calls"] > 1:
            peak = min(peak, caller.call_once(batch, measure), caller.call_once(batch, measure))
        return peak

    def peak_rss(self) -> int:
        return self.memory.peak()

    def count_work(self, batch: Batch, by_place: bool) -> dict[str, Any]:
        caller = self._caller_for(batch)

        def count_call(arguments: Arguments) -> dict[str, Any]:
            return count(caller.runner.ready(caller.case.function, arguments), by_place)

        return caller.call_once(batch, count_call)

    def time_on_gpu(self, batch: Batch, wall_ns: float) -> dict[str, Any] | None:
        """Makes one more call, between two CUDA events. `wall_ns` is about how long it takes."""
        cuda = cuda_in_use()
        if cuda is None:
            return None
        caller = self._caller_for(batch)
        start = cuda.Event(enable_timing=True)
        end = cuda.Event(enable_timing=True)

        def after_start_event(*args: Any, **kwargs: Any) -> Any:
            if hasattr(cuda, "_sleep"):
                # `_sleep` launches a GPU kernel that only waits. The function's kernels queue up
                # behind it, so the time that the CPU takes to launch them is not counted.
                cuda._sleep(int(min(4 * wall_ns + 200_000, MAX_GPU_DELAY_CYCLES)))
            start.record()
            return caller.case.function(*args, **kwargs)

        def time_call(arguments: Arguments) -> dict[str, Any]:
            cuda.reset_peak_memory_stats()
            caller.runner.run(after_start_event, arguments, before_waiting=end.record)
            peak_bytes = cuda.max_memory_allocated()
            return {"time_ns": 1e6 * start.elapsed_time(end), "peak_bytes": peak_bytes}

        return caller.call_once(batch, time_call)

    def module_files(self) -> dict[str, str]:
        return module_files()
