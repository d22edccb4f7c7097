"""Calls one benchmark: once to find out how it behaves, and then in batches."""

from __future__ import annotations

from time import perf_counter_ns

from perfx_worker.arguments import input_size, shares_state, snapshot, with_copies
from perfx_worker.batch import BatchRunner, values_of
from perfx_worker.caches import find_caches, lookups, name_of, own_caches
from perfx_worker.children import children_cpu_ns
from perfx_worker.first_call import call_first, lazy_type
from perfx_worker.frameworks import device_waits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, TypeVar

    from perfx_worker.case import Arguments, Case
    from perfx_worker.memory import ResidentMemory

    Result = TypeVar("Result")
    # This has the fields of `Batch` in ../worker/batch.rs.
    Batch = dict[str, Any]


class Caller:
    def __init__(self, case: Case) -> None:
        self.case = case
        self.runner = BatchRunner()
        # The arguments that calls can share, for each input size n.
        self._shared: dict[int, Arguments] = {}
        self._caches: list[Any] = []
        self._uses_children = True

    def first_call(self, batch: Batch, memory: ResidentMemory | None) -> dict[str, Any]:
        """Finds out the function's kind, its caches, and whether it mutates its arguments."""
        function = self.case.function
        start = perf_counter_ns()
        arguments = self._start_call(batch)
        input_ns = perf_counter_ns() - start
        values = values_of(arguments)
        size = input_size(values)
        before = list(map(snapshot, values))
        lookups_before = lookups(function)
        if memory:
            memory.start_growth()
        children_before = children_cpu_ns()
        start = perf_counter_ns()
        # The result stays alive, so that freeing it is not timed.
        result = call_first(self.runner, function, arguments)
        wall_ns = perf_counter_ns() - start
        self._uses_children = children_cpu_ns() != children_before
        resident = memory and memory.growth()
        changed = [place for place, value in enumerate(values) if snapshot(value) != before[place]]
        self._end_call(arguments)
        return {
            "wall_ns": wall_ns,
            "kind": self.runner.kind,
            "max_items": self.runner.max_items,
            "lazy_type": lazy_type(result) if self.runner.kind == "function" else None,
            "input_ns": input_ns,
            "size": size,
            "resident": resident,
            "has_steps": bool(self.case.before_each or self.case.after_each),
            "own_caches": list(map(name_of, own_caches(function))),
            "called_caches": [
                name
                for name, count in lookups(function).items()
                if count != lookups_before.get(name, 0)
            ],
            **self._how_to_renew(arguments, changed, batch["n"]),
        }

    def _how_to_renew(self, used: Arguments, changed: list[int], n: int) -> dict[str, Any]:
        """Says how later calls can get fresh arguments, if a call has `changed` any."""
        # A step before each call is how a suite itself restores the input.
        if not changed or self.case.before_each:
            return {"renewal": "needless", "copied": []}
        again = self.case.make_arguments(n)
        pairs = list(zip(values_of(used), values_of(again)))
        shared = [place for place in changed if shares_state(*pairs[place])]
        try:
            with_copies(again, shared)
        except Exception:
            return {"renewal": "impossible", "copied": []}
        return {"renewal": "possible", "copied": shared}

    def time_batch(self, batch: Batch) -> dict[str, int]:
        start = perf_counter_ns()
        if batch["has_steps"] or batch["cleared"]:
            timings = [self.call_once(batch, self._time) for _ in range(batch["calls"])]
            wall_ns, cpu_ns, child_cpu_ns = map(sum, zip(*timings))
        elif batch["is_fresh"]:
            fresh = [self._arguments(batch) for _ in range(batch["calls"])]
            wall_ns, cpu_ns, child_cpu_ns = self._time(fresh[0], list(map(values_of, fresh)))
        else:
            wall_ns, cpu_ns, child_cpu_ns = self._time(self._arguments(batch), batch["calls"])
        return {
            "wall_ns": wall_ns,
            "cpu_ns": cpu_ns,
            "child_cpu_ns": child_cpu_ns,
            "untimed_ns": perf_counter_ns() - start - wall_ns,
        }

    def _time(self, arguments: Arguments, calls: Any = 1) -> tuple[int, int, int]:
        """Returns the wall time, the CPU time and the children's CPU time of the calls."""
        if calls == 1 and not self._uses_children:
            # Reading the children's time before each single call would empty the CPU's caches.
            return self.runner.run(self.case.function, arguments), self.runner.cpu_ns, 0
        children_before = children_cpu_ns()
        wall_ns = self.runner.run(self.case.function, arguments, calls)
        return wall_ns, self.runner.cpu_ns, max(children_cpu_ns() - children_before, 0)

    def call_once(self, batch: Batch, call: Callable[[Arguments], Result]) -> Result:
        """Runs `call`, which is to call the function once, between the steps that a call needs."""
        arguments = self._start_call(batch)
        result = call(arguments)
        self._end_call(arguments)
        return result

    def _start_call(self, batch: Batch) -> Arguments:
        arguments = self.case.before_each() if self.case.before_each else None

        arguments = arguments or self._arguments(batch)
        if batch["cleared"]:
            if not self._caches:
                self._caches = find_caches(self.case.function, batch["cleared"])
            for cache in self._caches:
                cache.cache_clear()
        return arguments

    def _end_call(self, arguments: Arguments) -> None:
        if self.case.after_each:
            self.case.after_each(*arguments[0], **arguments[1])

    def _arguments(self, batch: Batch) -> Arguments:
        n = batch["n"]
        if batch["is_fresh"] or n not in self._shared:
            arguments = with_copies(self.case.make_arguments(n), batch["copied"])
            self._shared[n] = arguments
            # A device may still be computing the arguments, and that work must not be timed as part
            # of the function.
            for wait in device_waits():
                wait(None)
        return self._shared[n]
