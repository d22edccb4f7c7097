"""Names the bottleneck of a call, by the rules of the perfx command."""

from __future__ import annotations

import json
from dataclasses import dataclass

from perfx import _native
from perfx._jax import NO_EXECUTION_TIME
from perfx._results import PerformanceResult, call_json

CLASSIFICATIONS = {
    "cpu": "CPU-bound",
    "gc": "GC-bound",
    "scheduler": "Scheduler-bound",
    "waiting": "Wait-bound",
    "gpu": "GPU-bound",
    "compilation": "Compilation-bound",
    "mixed": "Mixed",
}
# The key in `evidence` of each cause's share of the wall time.
SHARES = {
    "compute": "compute_ratio",
    "gc": "gc_ratio",
    "runqueue": "runqueue_ratio",
    "other": "wait_ratio",
    "gpu_wait": "gpu_time_ratio",
    "compile": "compilation_ratio",
}

WAIT_FOR_JAX = (
    "JAX goes on working after a call returns. If this call uses JAX, end it with "
    "`jax.block_until_ready`, so that its time includes that work"
)


@dataclass
class BottleneckResult:
    classification: str
    evidence: dict[str, float]
    confidence: float
    reasons: list[str]
    recommendations: list[str]


def classify_bottleneck(result: PerformanceResult) -> BottleneckResult:
    """Gives a class only if two signals agree, and otherwise "Mixed" or "Unknown"."""
    answer = json.loads(_native.classify(call_json(result)))
    bottleneck = answer["bottleneck"]
    wall_ns = max(result.timing.wall_time_ns, 1)
    signals = {
        **{SHARES[cause]: time_ns / wall_ns for cause, time_ns in answer["causes_ns"] if time_ns},
        "cpu_utilization_percent": result.cpu.utilization_percent,
        "waits": result.cpu.waits,
        "preemptions": result.cpu.preemptions,
        "gpu_utilization_percent": result.gpu.utilization_percent,
    }
    advice = list(bottleneck["recommendations"])
    if result.accelerator.reason == NO_EXECUTION_TIME and bottleneck["class"] == "cpu":
        advice.insert(0, WAIT_FOR_JAX)
    if "missing" in bottleneck:
        advice.append(f"To name one bottleneck, perfx needs to see {bottleneck['missing']}")
    return BottleneckResult(
        classification=CLASSIFICATIONS.get(bottleneck["class"], "Unknown"),
        evidence={key: float(value) for key, value in signals.items() if value is not None},
        confidence=answer["share"],
        reasons=bottleneck["evidence"],
        recommendations=[f"{sentence}." for sentence in advice],
    )


def recommend(result: PerformanceResult, bottleneck: BottleneckResult | None = None) -> list[str]:
    """Says in sentences what to try."""
    return list((bottleneck or classify_bottleneck(result)).recommendations)
