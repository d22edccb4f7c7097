"""Calls one benchmark: once to find out how it behaves, and then in batches."""

from __future__ import annotations

from time import perf_counter_ns

from perfx_worker.arguments import input_size, shares_state, with_copies
from perfx_worker.batch import BatchRunner, values_of
from perfx_worker.caches import find_caches, lookups, name_of, own_caches
from perfx_worker.children import children_cpu_ns
from perfx_worker.first_call import call_first
from perfx_worker.frameworks import device_waits
from perfx_worker.lazy import lazy_type
from perfx_worker.snapshot import FILLED, Snapshot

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

    def first_call(self, batch: Batch, memory: ResidentMemory | None) -> dict[str, Any]:
        """Finds out the function's kind, its caches, and whether it mutates its arguments."""
        function = self.case.function
        start = perf_counter_ns()
        arguments = self._start_call(batch)
        input_ns = perf_counter_ns() - start
        values = values_of(arguments)
        size = input_size(values)
        snapshots = list(map(Snapshot, values))
        lookups_before = lookups(function)
        children_before = children_cpu_ns()
        result, primed = self._call_first(arguments, memory)
        has_children = children_cpu_ns() != children_before
        changes = [snapshot.change() for snapshot in snapshots]
        self._end_call(arguments)
        return {
            "primed": primed,
            "kind": self.runner.kind,
            "max_items": self.runner.max_items,
            "lazy_type": lazy_type(result, arguments) if self.runner.kind == "function" else None,
            "input_ns": input_ns,
            "size": size,
            "has_children": has_children,
            "has_steps": bool(self.case.before_each or self.case.after_each),
            "own_caches": list(map(name_of, own_caches(function))),
            "called_caches": [
                name
                for name, count in lookups(function).items()
                if count != lookups_before.get(name, 0)
            ],
            **self._how_to_renew(arguments, changes, batch["n"]),
        }

    def _how_to_renew(self, used: Arguments, changes: list[int], n: int) -> dict[str, Any]:
        """Says how later calls can get fresh arguments. `changes` has what a call did to each."""
        # A step before each call is how a suite itself restores the input.
        if not any(changes) or self.case.before_each:
            return {"renewal": "needless", "copied": []}
        is_filled = max(changes) == FILLED
        try:
            again = self.case.make_arguments(n)
            pairs = list(zip(values_of(used), values_of(again)))
            shared = [
                place for place, pair in enumerate(pairs) if changes[place] and shares_state(*pair)
            ]
            with_copies(again, shared, is_small=is_filled)
        except Exception:
            return {"renewal": "needless" if is_filled else "impossible", "copied": []}
        return {"renewal": "for_cold_calls" if is_filled else "possible", "copied": shared}

    def prime(self, batch: Batch, memory: ResidentMemory | None) -> dict[str, Any]:
        """Makes the first call in a later process."""
        return self.call_once(batch, lambda arguments: self._call_first(arguments, memory)[1])

    def _call_first(
        self, arguments: Arguments, memory: ResidentMemory | None
    ) -> tuple[Any, dict[str, Any]]:
        """Returns the call's result, and what a first call shows that later ones do not."""
        if memory:
            memory.start_growth()
        result, wall_ns, has_imported = call_first(self.runner, self.case.function, arguments)
        resident = memory and memory.growth()
        return result, {"wall_ns": wall_ns, "has_imported": has_imported, "resident": resident}

    def time_batch(self, batch: Batch) -> dict[str, int]:
        start = perf_counter_ns()
        if batch["has_steps"] or batch["cleared"]:
            # Reading the children's time before each single call would empty the CPU's caches.
            time_call = self._time if batch["has_children"] else self._time_without_children
            timings = [self.call_once(batch, time_call) for _ in range(batch["calls"])]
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
        children_before = children_cpu_ns()
        wall_ns = self.runner.run(self.case.function, arguments, calls)
        return wall_ns, self.runner.cpu_ns, max(children_cpu_ns() - children_before, 0)

    def _time_without_children(self, arguments: Arguments) -> tuple[int, int, int]:
        return self.runner.run(self.case.function, arguments), self.runner.cpu_ns, 0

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
        if not batch["is_fresh"] and n in self._shared:
            return self._shared[n]
        arguments = with_copies(self.case.make_arguments(n), batch["copied"])
        # A device may still be computing the arguments, and that work must not be timed as part of
        # the function.
        for wait in device_waits():
            wait(None)
        if not batch["is_fresh"]:
            self._shared[n] = arguments
        return arguments
