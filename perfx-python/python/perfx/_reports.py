"""What every result can do: show itself, and be saved in the formats of the perfx command."""

from __future__ import annotations

import contextvars
import functools
import html
import json
import os
import time
from pathlib import Path

from perfx import _native
from perfx._wrappers import wrap_function

CALIBRATION_CALLS = 25


class Reportable:
    def _report(self) -> str:
        """Returns the JSON of the result, as the perfx command would store it."""
        raise NotImplementedError

    def _render(self, extension: str) -> str:
        return _native.render(self._report(), f"report.{extension}").decode()

    def __str__(self) -> str:
        return self._render("txt").rstrip("\n")

    def _repr_html_(self) -> str:
        """Jupyter shows this. The frame keeps the page's style apart from the notebook's."""
        page = html.escape(self._render("html"))
        style = "width: 100%; height: 36em; border: 0; resize: vertical"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the format that the file's extension names, or else JSON."""
        write_report(self._report(), path)


def checked(result: object) -> Reportable:
    if not isinstance(result, Reportable):
        raise TypeError(
            f"perfx needs one result, and got {type(result).__name__}. "
            "Take one from a list with [-1], or write them all with perfx.save"
        )
    return result


def write_report(report: str, path: str | os.PathLike[str]) -> None:
    Path(path).write_bytes(_native.render(report, path))


@functools.cache
def measuring_costs() -> str:
    """Returns the JSON of what it costs to measure a call, which a report states."""

    def cost_ns(cpu: bool, memory: bool) -> int:
        site = _native.Site(("", "function", "", 0), cpu, memory, None, [])
        measured = wrap_function(tuple, site)
        times_ns = []
        for _ in range(CALIBRATION_CALLS):
            start_ns = time.perf_counter_ns()
            measured()
            times_ns.append(time.perf_counter_ns() - start_ns)
        return sorted(times_ns)[CALIBRATION_CALLS // 2]

    # In an empty context, these calls are no children of the user's.
    run = contextvars.Context().run
    costs = {
        "wall_ns": run(cost_ns, cpu=False, memory=False),
        "cpu_ns": run(cost_ns, cpu=True, memory=False),
        "memory_ns": run(cost_ns, cpu=False, memory=True),
    }
    return json.dumps(costs)
