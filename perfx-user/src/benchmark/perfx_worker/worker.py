"""Handles each kind of request. ../worker/protocol.rs defines the requests and their replies."""

from __future__ import annotations

import os
import sys
import time

from perfx_worker.arguments import input_size, snapshot
from perfx_worker.batch import BatchRunner
from perfx_worker.describe import describe_function, describe_interpreter, module_files
from perfx_worker.frameworks import cuda_in_use
from perfx_worker.inputs import inputs_from_args, inputs_from_workload, run_setup
from perfx_worker.lookup import find, layers
from perfx_worker.memory import peak_of_call, peak_rss
from perfx_worker.reference import time_empty_loop, time_reference_work
from perfx_worker.repeatable import is_absent, is_repeatable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_GPU_DELAY_CYCLES = 400_000_000


class Worker:
    """Each method handles the request of its name. perfx sends `load` and then `prepare` first."""

    def __init__(self) -> None:
        self.runner = BatchRunner()

    def load(self, name: str, import_paths: list[str], unrepeatable: list[str]) -> dict[str, Any]:
        sys.path[:0] = [os.getcwd(), *import_paths]
        sys.argv[:] = [name]
        module, self.function, written = find(name)
        package = module.__name__.partition(".")[0]
        # The code in `--setup`, `--args` and `--workload` runs with these globals.
        self.names = {package: sys.modules[package], **vars(module)}
        innermost = written or layers(self.function)[-1]
        return {
            **describe_function(module, innermost),
            **describe_interpreter(),
            "is_repeatable": is_repeatable([*layers(self.function), innermost], unrepeatable),
            "absent_marks": list(filter(is_absent, unrepeatable)),
        }

    def prepare(self, setup: str, arguments: str, workload: str | None) -> None:
        run_setup(setup, self.names)
        if workload is None:
            self.inputs = inputs_from_args(arguments, self.names)
        else:
            self.inputs = inputs_from_workload(workload, self.names, self.function)

    def first_call(self, n: int) -> dict[str, Any]:
        """Finds out the function's kind, and whether it mutates its arguments."""
        start = time.perf_counter_ns()
        arguments = self.inputs.shared[n] = self.inputs.make(n)
        input_ns = time.perf_counter_ns() - start
        size = input_size(arguments)
        before = list(map(snapshot, arguments))
        start = time.perf_counter_ns()
        # The result stays alive, so that freeing it is not timed.
        _result = self.runner.call_first(self.function, arguments)
        return {
            "wall_ns": time.perf_counter_ns() - start,
            "kind": self.runner.kind,
            "input_ns": input_ns,
            "size": size,
            "changes_input": before != list(map(snapshot, arguments)),
        }

    def time_batch(
        self, n: int, kind: str, calls: int, is_fresh: bool, cpu: int | None
    ) -> dict[str, int]:
        self.runner.kind = kind
        allowed = os.sched_getaffinity(0)
        if cpu in allowed:
            # Pinning moves this thread to `cpu`. It is unpinned again at once, so that any threads
            # that the function starts can use every CPU.
            os.sched_setaffinity(0, {cpu})
            os.sched_setaffinity(0, allowed)
        start = time.perf_counter_ns()
        arguments, each_call = self.inputs.for_batch(n, calls, is_fresh)
        input_ns = time.perf_counter_ns() - start
        cpu_start = time.process_time_ns()
        wall_ns = self.runner.run(self.function, arguments, each_call)
        cpu_ns = time.process_time_ns() - cpu_start
        return {"wall_ns": wall_ns, "cpu_ns": cpu_ns, "input_ns": input_ns if is_fresh else 0}

    def time_reference(self) -> int:
        return min(time_reference_work(), time_reference_work())

    def time_empty_loop(self) -> float:
        return min(time_empty_loop() for _ in range(3))

    def peak_memory(self, n: int, is_fresh: bool) -> int:
        arguments, calls = self.inputs.for_batch(n, 1, is_fresh)
        return peak_of_call(self.runner, self.function, arguments, calls)

    def peak_rss(self) -> int:
        return peak_rss()

    def time_on_gpu(self, n: int, is_fresh: bool, wall_ns: float) -> dict[str, Any] | None:
        """Makes one more call, between two CUDA events. `wall_ns` is about how long it takes."""
        cuda = cuda_in_use()
        if cuda is None:
            return None
        arguments, calls = self.inputs.for_batch(n, 1, is_fresh)
        start = cuda.Event(enable_timing=True)
        end = cuda.Event(enable_timing=True)
        cuda.reset_peak_memory_stats()

        def after_start_event(*given: Any) -> Any:
            if hasattr(cuda, "_sleep"):
                # `_sleep` launches a GPU kernel that only waits. The function's kernels queue up
                # behind it, so the time that the CPU takes to launch them is not counted.
                cuda._sleep(int(min(4 * wall_ns + 200_000, MAX_GPU_DELAY_CYCLES)))
            start.record()
            return self.function(*given)

        self.runner.run(after_start_event, arguments, calls, before_waiting=end.record)
        return {"time_ns": 1e6 * start.elapsed_time(end), "peak_bytes": cuda.max_memory_allocated()}

    def module_files(self) -> dict[str, str]:
        return module_files()
