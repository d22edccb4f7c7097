"""Detects whether a call has mutated an object."""

from __future__ import annotations

import sys
from itertools import islice

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_ITEMS_COMPARED = 1_000_000
# A snapshot looks this many levels into a value, at the first few items of each level.
DEPTH = 3
ITEMS_PER_LEVEL = 8

# These are the results of `Snapshot.change`, in rising order.
UNCHANGED = 0
# The value has only gained what looks like a cache: a new attribute, a value for one that was None,
# or entries in a dict that is an attribute.
FILLED = 1
CHANGED = 2


class Snapshot:
    """Records the state of a value, and of the first few items at each level inside it."""

    def __init__(self, value: Any) -> None:
        # There is no way to tell whether an iterator has advanced. One that is the value itself
        # counts as changed, and one that is nested inside it as unchanged.
        self._is_iterator = hasattr(type(value), "__next__")
        # Each entry has an object, its state, and whether it is a dict that may be a cache.
        self._states: list[tuple[Any, Any, bool]] = []
        self._add(value, DEPTH, is_attribute=False)

    def _add(self, value: Any, depth: int, is_attribute: bool) -> None:
        if hasattr(type(value), "__next__"):
            return
        is_table = is_attribute and isinstance(value, dict)
        state = state_of(value, is_table)
        self._states.append((value, state, is_table))
        if depth and not isinstance(state, ArrayState):
            for item in islice(contents(value), ITEMS_PER_LEVEL):
                self._add(item, depth - 1, is_attribute=not is_container(value))

    def change(self) -> int:
        if self._is_iterator:
            return CHANGED
        change = UNCHANGED
        for value, before, is_table in self._states:
            now = state_of(value, is_table)
            if now != before:
                is_filled = isinstance(now, dict) and before.items() <= now.items()
                change = max(change, FILLED if is_filled else CHANGED)
        return change


class ArrayState(tuple):  # type: ignore[type-arg]
    """The state of an array or a table, whose attributes are its library's own business."""


def state_of(value: Any, is_table: bool) -> Any:
    """Returns a dict for what can be filled, or else a summary that differs after a change."""
    try:
        if is_table and len(value) <= MAX_ITEMS_COMPARED:
            return {id(key): identity(item) for key, item in value.items()}
        if is_container(value):
            return len(value), hash(tuple(map(id, islice(contents(value), MAX_ITEMS_COMPARED))))
        if hasattr(type(value), "iloc"):
            cells = value.head(MAX_ITEMS_COMPARED).to_numpy()
            return ArrayState((value.shape, id(value.index), state_of(cells, False)))
        if type(value).__module__ == "numpy" and hasattr(value, "flat"):
            # An array of objects is compared by `repr`, and not by its bytes, which are addresses.
            # A pandas table of mixed types creates new objects each time that it becomes an array.
            first = value.flat[:MAX_ITEMS_COMPARED]
            data = repr(first[:1000].tolist()) if value.dtype.hasobject else first.tobytes()
            return ArrayState((data,))
        if type(value).__module__ == "torch" and hasattr(type(value), "_version"):
            # PyTorch counts the operations that change a tensor in place.
            return ArrayState((None if value.is_inference() else value._version,))
    except Exception:
        # A proxy or a mock can have an attribute that does not work as its name suggests.
        return ArrayState()
    return {name: identity(item) for name, item in attributes(value).items() if item is not None}


def identity(value: Any) -> Any:
    """A scalar is compared by its value, since a new one can take the address of a freed one."""
    return (value,) if type(value) in (int, float, str) else id(value)


def is_container(value: Any) -> bool:
    kind = type(value)
    return issubclass(kind, (list, tuple, dict, set, bytearray)) or kind.__name__ == "deque"


def attributes(value: Any) -> dict[str, Any]:
    if callable(value) or isinstance(value, type(sys)):
        return {}
    try:
        names = [name for name in getattr(value, "__slots__", ()) if not name.startswith("__")]
        slots = {name: getattr(value, name, None) for name in names}
        return {**getattr(value, "__dict__", {}), **slots}
    except Exception:
        return {}


def contents(value: Any) -> Any:
    """Returns the items of a container, or the attributes of any other object."""
    if not is_container(value):
        return attributes(value).values()
    return value.values() if isinstance(value, dict) else value
