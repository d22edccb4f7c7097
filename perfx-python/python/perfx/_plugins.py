"""Finds the accelerator plugins in the entry-point group `perfx.plugins`, and reads them."""

from __future__ import annotations

import sys
import threading

from perfx._config import warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

GROUP = "perfx.plugins"
FIGURES = ("compilation_time_ns", "execution_time_ns")


class Registry:
    """Each entry point is a function that takes this object."""

    def __init__(self) -> None:
        self.backends: dict[str, Any] = {}

    def register_backend(self, name: str, backend: Any) -> None:
        if backend.available():
            self.backends[name] = backend


_registry = Registry()
# The first thread to take this lock loads the plugins, and never gives it back. So a plugin can
# itself use the decorators while it is being imported.
_loading_has_begun = threading.Lock()


def entry_points() -> list[Any]:
    from importlib import metadata

    if sys.version_info >= (3, 10):
        return list(metadata.entry_points(group=GROUP))
    return list(metadata.entry_points().get(GROUP, ()))


def load_plugins() -> None:
    try:
        found = sorted(entry_points(), key=lambda entry: entry.name)
    except Exception as error:
        warn(f"no plugin is loaded, since the installed packages cannot be listed: {error!r}")
        return
    for entry in found:
        try:
            entry.load()(_registry)
        except Exception as error:
            warn(f"the plugin {entry.name} ({entry.value}) is left out, since it raised {error!r}")


def backend() -> tuple[str, Any] | None:
    """Returns the first backend that has a device, with its name."""
    if _loading_has_begun.acquire(blocking=False):
        load_plugins()
    return next(iter(_registry.backends.items()), None)


class PluginReading:
    SOURCE = "the plugin"

    def __init__(self, named_backend: tuple[str, Any]) -> None:
        self._name, self._backend = named_backend
        self._can_measure = hasattr(self._backend, "start")
        self._token = self._backend.start() if self._can_measure else None

    def stop(self) -> None:
        self._given = dict(self._backend.stop(self._token)) if self._can_measure else {}

    def figures(self) -> dict[str, Any]:
        figures: dict[str, Any] = {
            "availability": "supported",
            "kind": str(getattr(self._backend, "kind", self._name)),
        }
        for key in FIGURES:
            value = self._given.get(key)
            if value is None:
                figures["reason"] = f"the plugin {self._name} does not give this figure"
            elif 0 <= value < 2**63:
                figures[key] = int(value)
            else:
                raise ValueError(f"{key} is {value!r}")
        if "compilation_time_ns" in figures:
            figures["compilations"] = int(figures["compilation_time_ns"] > 0)
        return figures
