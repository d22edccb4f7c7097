"""Reads for how long JAX has traced and compiled functions."""

from __future__ import annotations

import functools
import sys
import threading
import time
from collections import deque

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

COMPILE_EVENTS = "/jax/core/compile/"
MAX_NESTED_PERIODS = 10_000
NO_EXECUTION_TIME = "JAX runs its work asynchronously, and does not report how long that takes"


class Compilations(threading.local):
    """What JAX has reported of this thread so far."""

    def __init__(self) -> None:
        self.count = 0
        self.time_ns = 0
        # The end and the length of each period that a later, longer one may turn out to contain.
        self._periods: deque[tuple[int, int]] = deque(maxlen=MAX_NESTED_PERIODS)

    def add(self, length_ns: int) -> None:
        end_ns = time.monotonic_ns()
        while (
            self._periods and self._periods[-1][0] - self._periods[-1][1] // 2 > end_ns - length_ns
        ):
            self.time_ns -= self._periods.pop()[1]
        self._periods.append((end_ns, length_ns))
        self.count += 1
        self.time_ns += length_ns


@functools.cache
def compilations_of(jax: Any) -> Compilations:
    compilations = Compilations()

    def on_event(event: str, duration_secs: float, **_: object) -> None:
        if event.startswith(COMPILE_EVENTS):
            compilations.add(round(duration_secs * 1e9))

    jax.monitoring.register_event_duration_secs_listener(on_event)
    return compilations


def jax_in_use() -> Any:
    jax = sys.modules.get("jax")
    return jax if hasattr(jax, "monitoring") else None


class JaxReading:
    SOURCE = "JAX"

    def __init__(self, jax: Any) -> None:
        self._jax = jax
        self._so_far = compilations_of(jax)
        self._count = self._so_far.count
        self._time_ns = self._so_far.time_ns

    def stop(self) -> None:
        self._count = max(self._so_far.count - self._count, 0)
        self._time_ns = max(self._so_far.time_ns - self._time_ns, 0)

    def figures(self) -> dict[str, Any]:
        # Asking for the backend would initialize one, if the program has not.
        has_started = getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None)
        kind = self._jax.default_backend() if has_started else None
        return {
            "availability": "unavailable" if kind in (None, "cpu") else "supported",
            "kind": kind,
            "compilation_time_ns": self._time_ns,
            "compilations": self._count,
            "reason": NO_EXECUTION_TIME,
        }
