"""Estimates how a function's time grows with its input, in this process."""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
import operator
import time
import types
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from perfx_worker.inputs import as_arguments

from perfx import _native
from perfx._config import config_or_defaults, read_config
from perfx._functions import check_callable, check_repeatable, name_of
from perfx._reports import Reportable
from perfx._subject import PrivateLoop, Subject

if TYPE_CHECKING:
    from typing import Protocol, TypeVar

    from perfx_worker.case import Arguments
    from typing_extensions import ParamSpec

    Parameters = ParamSpec("Parameters")
    Returned = TypeVar("Returned", covariant=True)

    class Analyzable(Protocol[Parameters, Returned]):
        def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Returned: ...

        def analyze(self) -> ComplexityResult: ...


# Batches are short, because a CPU that meets one input again and again learns its branches.
BATCH_NS = 60_000
BUDGET_SECONDS = 1.0
ROUNDS = range(3, 61)
NUMBER_OF_SIZES = range(2, 201)


@dataclass
class ComplexityResult(Reportable):
    function_name: str
    best_model: str | None
    candidates: list[str]
    confidence: float
    sizes: list[int]
    measured_times_ns: list[float]
    note: str
    warnings: list[str]
    _json: str = field(repr=False)

    def _report(self) -> str:
        return self._json


def complexity(
    workload: Callable[[int], Any], sizes: Iterable[int], repeatable: bool = True
) -> Callable[[Callable[Parameters, Returned]], Analyzable[Parameters, Returned]]:
    """Gives a function `analyze()`, which times it on `workload(n)` for each n in `sizes`."""
    if not repeatable:
        raise ValueError("complexity calls a function many times, so it needs repeatable=True")
    check_callable(workload)
    ordered = sorted(set(map(operator.index, sizes)))
    if len(ordered) not in NUMBER_OF_SIZES or ordered[0] < 1:
        raise ValueError(
            f"sizes must have 2 to 200 different numbers, each at least 1, and is {ordered!r:.80}. "
            "Give a wide range, such as [100, 1000, 10000, 100000]"
        )

    def decorate(function: Any) -> Any:
        check_callable(function)
        check_repeatable(function, config_or_defaults())
        decorated = copy_of(function)
        decorated.analyze = functools.partial(analyze, function, workload, ordered)
        return decorated

    return decorate


def copy_of(function: Any) -> Any:
    """Returns an object that does what `function` does, and can take an attribute of its own."""
    if not inspect.isfunction(function):
        return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))
    copy = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return functools.update_wrapper(copy, function)


def analyze(function: Any, workload: Callable[[int], Any], sizes: list[int]) -> ComplexityResult:
    check_repeatable(function, read_config())

    def subject_of(n: int, loop: PrivateLoop) -> Subject:
        def make(_changed: object = None) -> Arguments:
            return as_arguments(workload(n), n, function), {}

        return Subject(function, make(), make, loop)

    with contextlib.closing(PrivateLoop()) as loop, _native.Muted():
        subjects = [subject_of(n, loop) for n in sizes]
        # A function that changes its input may by chance leave a small one as it was.
        is_fresh = any(subject.is_fresh for subject in subjects)
        for subject in subjects:
            subject.is_fresh = is_fresh
        batches = [(subject, calls_per_batch(subject)) for subject in subjects]
        times_ns = time_rounds(batches)
    rounds = {
        "workload": name_of(workload),
        "sizes": [(n, subject.size) for n, subject in zip(sizes, subjects)],
        "times_ns": times_ns,
        "calls": len(times_ns) * sum(calls for _, calls in batches),
    }
    return result_of(_native.complexity_report(subjects[-1].describe(0, 0), json.dumps(rounds)))


def calls_per_batch(subject: Subject) -> int:
    """The time to make fresh arguments counts too, since a whole batch of them exists at once."""
    if subject.first_ns > 100 * BATCH_NS:
        return 1
    times_ns = []
    for _ in range(2):
        start_ns = time.perf_counter_ns()
        call_ns = subject.time_calls(1)
        times_ns.append((time.perf_counter_ns() - start_ns) // 3 if subject.is_fresh else call_ns)
    return max(BATCH_NS // max(min(times_ns), 1), 1)


def time_rounds(batches: list[tuple[Subject, int]]) -> list[list[float]]:
    """Each round times every size, so that a change in the machine's speed affects all alike."""
    deadline = time.perf_counter() + BUDGET_SECONDS
    rounds: list[list[float]] = []
    while len(rounds) < ROUNDS[0] or len(rounds) < ROUNDS[-1] and time.perf_counter() < deadline:
        rounds.append([max(subject.time_calls(calls) / calls, 0.1) for subject, calls in batches])
    return rounds


def result_of(report: str) -> ComplexityResult:
    data = json.loads(report)
    [function] = data["functions"]
    estimate = function["complexity"]
    return ComplexityResult(
        function_name=function["name"],
        best_model=estimate["best_model"],
        candidates=estimate["candidates"],
        confidence=estimate["confidence"],
        sizes=[point["n"] for point in estimate["points"]],
        measured_times_ns=[point["time_ns"] for point in estimate["points"]],
        note=f"{estimate['label']}. {estimate['note']}",
        warnings=data["warnings"],
        _json=report,
    )
