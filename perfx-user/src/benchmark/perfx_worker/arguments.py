"""Measures the size of a function's arguments, and detects whether a call has mutated them."""

from __future__ import annotations

import itertools
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_ITEMS_COMPARED = 1_000_000
# A snapshot looks this many levels into an argument, at the first few items of each level.
SNAPSHOT_DEPTH = 3
ITEMS_PER_LEVEL = 8


def input_size(arguments: tuple[Any, ...]) -> int | None:
    """Returns the size of the largest collection, or else the largest integer argument."""
    sizes = [size for size in map(size_of, arguments) if size is not None]
    collection_sizes = [size_of(one) or 0 for one in arguments if hasattr(one, "__len__")]
    return max(collection_sizes or sizes, default=None)


def size_of(value: Any) -> int | None:
    # An array counts its elements. A pandas table, which has `iloc`, counts its rows.
    if hasattr(value, "shape") and not hasattr(value, "iloc"):
        import math

        return int(math.prod(value.shape))
    if hasattr(value, "__len__"):
        return len(value)
    return value if type(value) is int and abs(value) < 2**63 else None


def snapshot(value: Any, depth: int = SNAPSHOT_DEPTH) -> Any:
    """Returns a summary that differs once the value, or one of its first few items, is mutated."""
    if hasattr(value, "__next__"):
        # There is no way to tell whether an iterator has advanced. An iterator that is itself an
        # argument counts as mutated, since a new `object()` equals no other. One that is nested
        # inside an argument counts as unchanged.
        return object() if depth == SNAPSHOT_DEPTH else None
    if hasattr(value, "iloc"):
        return value.shape, id(value.index), snapshot(value.head(MAX_ITEMS_COMPARED).to_numpy())
    if type(value).__module__ == "numpy" and hasattr(value, "flat"):
        # An array of objects is compared by `repr`, and not by its bytes, which are addresses. A
        # pandas table of mixed types creates new objects each time that it becomes an array.
        first = value.flat[:MAX_ITEMS_COMPARED]
        return repr(first[:1000].tolist()) if value.dtype.hasobject else first.tobytes()
    if isinstance(value, (list, tuple, dict, set, bytearray)) or type(value).__name__ == "deque":
        items = value.values() if isinstance(value, dict) else value
    elif callable(value) or isinstance(value, type(sys)):
        return None
    else:
        names = [name for name in getattr(value, "__slots__", ()) if not name.startswith("__")]
        slots = [getattr(value, name, None) for name in names]
        items = [*getattr(value, "__dict__", {}).values(), *slots]
    first_items = itertools.islice(items, ITEMS_PER_LEVEL if depth else 0)
    inside = [snapshot(item, depth - 1) for item in first_items]
    return len(items), hash(tuple(map(id, itertools.islice(items, MAX_ITEMS_COMPARED)))), inside
