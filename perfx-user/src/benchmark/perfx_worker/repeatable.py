"""Checks whether the user has marked a function as unsafe to call repeatedly.

A mark is a name with `repeatable = false` in pyproject.toml, or a `repeatable` attribute that is
False. Nothing here imports a module of the user's, because an import can have effects too.
"""

from __future__ import annotations

import sys

from perfx_worker.lookup import layers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def is_repeatable(functions: list[Any], marks: list[str]) -> bool:
    """Whether none of the `functions` is marked, under any of the names that it has."""
    marked = [id(layers(one)[-1]) for one in map(find_imported, marks) if one is not None]
    for function in functions:
        if getattr(function, "repeatable", True) is False or id(function) in marked:
            return False
    return True


def find_imported(name: str) -> Any:
    """Returns the object with this dotted name, or None if no imported module has it."""
    parts = name.split(".")
    found = sys.modules.get(parts[0])
    for count, part in enumerate(parts[1:], 2):
        module = sys.modules.get(".".join(parts[:count])) if count < len(parts) else None
        found = module or getattr(found, part, None)
    return found


def is_absent(name: str) -> bool:
    """Whether it is certain, without importing anything, that nothing has this dotted name."""
    import importlib.util

    name = name[:-2] if name.endswith(".*") else name
    top = name.partition(".")[0]
    parent = name.rpartition(".")[0]
    if top not in sys.modules:
        return importlib.util.find_spec(top) is None
    holder = find_imported(parent)
    if holder is None or find_imported(name) is not None:
        return False
    if not hasattr(holder, "__path__"):
        return True
    # The name may be a submodule of this package that is not imported yet.
    return parent in sys.modules and importlib.util.find_spec(name) is None
