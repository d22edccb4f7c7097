"""Benchmarks a function in this process."""

from __future__ import annotations

import contextlib
import json
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from perfx_worker.reference import time_reference_work

from perfx import _native
from perfx._config import read_config
from perfx._functions import check_callable, check_repeatable, name_of
from perfx._reports import Reportable
from perfx._subject import PrivateLoop, Subject, copier

MAX_ITERATIONS = 1_000_000
CALIBRATION_RUNS = 5


@dataclass
class BenchmarkResult(Reportable):
    name: str
    iterations: int
    warmup: int
    samples_ns: list[float] = field(repr=False)
    mean_ns: float
    median_ns: float
    min_ns: float
    max_ns: float
    stdev_ns: float
    p90_ns: float
    p95_ns: float
    p99_ns: float
    outliers_ns: list[float]
    confidence_interval_95_ns: tuple[float, float]
    warnings: list[str]
    _json: str = field(repr=False)

    def _report(self) -> str:
        return self._json


def benchmark(
    func: Callable[..., object],
    args: Iterable[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    warmup: int | None = None,
    iterations: int | None = None,
) -> BenchmarkResult:
    """Calls `func` `warmup` times, and then times each of `iterations` calls.

    The defaults are 5 and 30, unless pyproject.toml has others.
    """
    check_callable(func)
    config = read_config()
    check_repeatable(func, config)
    settings = config.settings(name_of(func))
    warmup = checked_count("warmup", settings["warmup"] if warmup is None else warmup, least=0)
    if iterations is None:
        iterations = settings["iterations"]
    checked_count("iterations", iterations, least=1)

    arguments = tuple(args), dict(kwargs or {})
    reference_ns = time_reference()
    with contextlib.closing(PrivateLoop()) as loop:
        with _native.Muted() if warmup == 0 else contextlib.nullcontext():
            subject = Subject(func, arguments, copier(arguments), loop)
        for _ in range(warmup - 1):
            subject.time_calls(1)
        with _native.Muted():
            loop_ns, clock_cpu_ns = time_empty_batch(subject)
            wall_ns = [subject.first_ns] if warmup == 0 else []
            cpu_ns = []
            while len(wall_ns) < iterations:
                wall_ns.append(subject.time_calls(1))
                cpu_ns.append(max(subject.runner.cpu_ns - clock_cpu_ns, 0))
    samples = {
        "calls_per_iteration": 1,
        "wall_ns": wall_ns,
        "cpu_ns": cpu_ns if settings["cpu"] and warmup else [],
        "first_wall_ns": None if subject.has_imported else subject.first_ns,
        # Between the calls, the reference work would push their data out of the CPU's caches.
        "reference_ns": [(reference_ns + time_reference()) / 2] * iterations,
    }
    return result_of(
        _native.benchmark_report(subject.describe(warmup, loop_ns), json.dumps(samples))
    )


def checked_count(name: str, value: int, least: int) -> int:
    if not isinstance(value, int) or not least <= value <= MAX_ITERATIONS:
        raise ValueError(
            f"{name} must be a whole number from {least} to a million, and is {value!r}"
        )
    return value


def time_reference() -> int:
    return min(time_reference_work() for _ in range(CALIBRATION_RUNS))


def time_empty_batch(subject: Subject) -> tuple[int, int]:
    """Returns the timed loop's own wall time, and the CPU time that is spent around that loop."""
    runs = [(subject.time_calls(0), subject.runner.cpu_ns) for _ in range(CALIBRATION_RUNS)]
    return min(wall for wall, _ in runs), min(cpu - wall for wall, cpu in runs)


def result_of(report: str) -> BenchmarkResult:
    data = json.loads(report)
    [function] = data["functions"]
    summary = function["benchmark"]
    wall = function["metrics"]["wall_ns"]
    low, high = summary["interval_ns"] if summary["iterations"] > 1 else (0.0, math.inf)
    return BenchmarkResult(
        name=function["name"],
        iterations=summary["iterations"],
        warmup=summary["warmup"],
        samples_ns=summary["samples"][0]["wall_ns"],
        mean_ns=wall["mean"],
        median_ns=wall["median"],
        min_ns=wall["min"],
        max_ns=wall["max"],
        stdev_ns=wall["stddev"],
        p90_ns=wall["p90"],
        p95_ns=wall["p95"],
        p99_ns=wall["p99"],
        outliers_ns=[outlier["wall_ns"] for outlier in summary["outliers"]],
        confidence_interval_95_ns=(low, high),
        warnings=data["warnings"],
        _json=report,
    )
