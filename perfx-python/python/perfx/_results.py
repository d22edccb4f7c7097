"""The result of one call of a decorated function or a block.

perfx-results/src/model/instrumented.rs has the same fields.
"""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from perfx import _native
from perfx._devices import NO_ACCELERATOR, NO_GPU
from perfx._reports import Reportable, measuring_costs, write_report

if TYPE_CHECKING:
    from perfx._devices import Readings


class Group:
    """Some figures of a call. `reason` says why those that are None were not measured."""

    reason: str | None

    def __bool__(self) -> bool:
        """A group is false if it has no figure, so that `if result.gpu:` works."""
        return any(isinstance(value, (int, float)) for value in vars(self).values())


@dataclass
class TimingResult(Group):
    wall_time_ns: int
    suspended_time_ns: int
    process_cpu_time_ns: int | None
    thread_cpu_time_ns: int | None
    reason: str | None


@dataclass
class CPUResult(Group):
    utilization_percent: float | None
    context_switches: int | None
    waits: int | None
    preemptions: int | None
    num_logical_cpus: int | None
    reason: str | None


@dataclass
class MemoryResult(Group):
    python_current_bytes: int | None
    python_peak_bytes: int | None
    resolution_bytes: int | None
    rss_bytes: int | None
    rss_delta_bytes: int | None
    gc_collections: dict[str, int] | None
    gc_time_ns: int | None
    reason: str | None


@dataclass
class GPUResult(Group):
    availability: str = "unavailable"
    kernel_time_ns: int | None = None
    utilization_percent: float | None = None
    vram_allocated_bytes: int | None = None
    vram_peak_bytes: int | None = None
    power_watts: float | None = None
    reason: str | None = None


@dataclass
class AcceleratorResult(Group):
    availability: str = "unavailable"
    kind: str | None = None
    compilation_time_ns: int | None = None
    execution_time_ns: int | None = None
    compilations: int | None = None
    reason: str | None = None


@dataclass
class PerformanceResult(Reportable):
    """One call of a decorated function, or one run of a block."""

    name: str
    kind: str
    file: str
    line: int
    parent: str | None
    started_at_ns: int
    pid: int
    thread: int
    exception: str | None
    exception_type: str | None
    inclusive_time_ns: int
    exclusive_time_ns: int
    is_recursive: bool
    has_shared_thread: bool
    timing: TimingResult
    cpu: CPUResult
    memory: MemoryResult
    gpu: GPUResult
    accelerator: AcceleratorResult

    def why_unavailable(self, figure: str) -> str | None:
        """Says why a figure such as "cpu.context_switches" is None. Returns None if it is not."""
        group_name, _, field = figure.partition(".")
        group = getattr(self, group_name, None)
        if not isinstance(group, Group) or field not in vars(group):
            raise ValueError(f'{figure!r} is no figure. Write one as "timing.thread_cpu_time_ns"')
        return group.reason if getattr(group, field) is None else None

    def _report(self) -> str:
        return report_of_calls([self])


def make_result(call: str, devices: Readings | None) -> PerformanceResult:
    """Makes a result from the JSON that the extension gives."""
    fields = json.loads(call)
    fields["timing"] = TimingResult(**fields["timing"])
    fields["cpu"] = CPUResult(**fields["cpu"])
    fields["memory"] = MemoryResult(**fields["memory"])
    fields["gpu"] = GPUResult(reason=NO_GPU)
    fields["accelerator"] = AcceleratorResult(reason=NO_ACCELERATOR)
    if devices and devices.gpu:
        fields["gpu"] = GPUResult(**devices.gpu.figures())
    if devices and devices.accelerator:
        fields["accelerator"] = AcceleratorResult(**devices.accelerator.figures())
    return PerformanceResult(**fields)


def call_json(result: PerformanceResult) -> str:
    if not isinstance(result, PerformanceResult):
        raise TypeError(f"perfx needs the result of a call, and got {type(result).__name__}")
    return json.dumps(dataclasses.asdict(result))


def report_of_calls(results: list[PerformanceResult]) -> str:
    return _native.calls_report(f"[{','.join(map(call_json, results))}]", measuring_costs())


def save(result: Reportable | Iterable[PerformanceResult], path: str | os.PathLike[str]) -> None:
    """Writes any result, or the results of many calls as one, to a file that perfx can open."""
    if isinstance(result, Reportable):
        result.save(path)
        return
    results = list(result)
    if not results:
        raise ValueError("there is no result to save. Check the name that `get_results` was given")
    write_report(report_of_calls(results), path)
