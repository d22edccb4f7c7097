"""Measures the size of a function's arguments, and finds and copies those that a call mutates."""

from __future__ import annotations

import itertools
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perfx_worker.case import Arguments

MAX_ITEMS_COMPARED = 1_000_000
# A snapshot looks this many levels into an argument, at the first few items of each level.
SNAPSHOT_DEPTH = 3
ITEMS_PER_LEVEL = 8
IMMUTABLE = (type(None), int, float, complex, str, bytes, frozenset, range, type(sys))


def input_size(arguments: tuple[Any, ...]) -> int | None:
    """Returns the size of the largest collection, or else the largest integer argument."""
    sizes = [
        (hasattr(one, "__len__"), size) for one in arguments if (size := size_of(one)) is not None
    ]
    return max(sizes)[1] if sizes else None


def size_of(value: Any) -> int | None:
    # An array counts its elements. A pandas table, which has `iloc`, counts its rows.
    try:
        if hasattr(value, "shape") and not hasattr(value, "iloc"):
            import math

            return int(math.prod(value.shape))
        if hasattr(value, "__len__"):
            return len(value)
    except Exception:
        # An object that cannot tell its size is still a valid argument.
        return None
    return value if type(value) is int and abs(value) < 2**63 else None


def snapshot(value: Any, depth: int = SNAPSHOT_DEPTH) -> Any:
    """Returns a summary that differs once the value, or one of its first few items, is mutated."""
    try:
        return summarize(value, depth)
    except Exception:
        # A proxy, a mock or a class can have an attribute that does not work as its name suggests.
        return None


def summarize(value: Any, depth: int) -> Any:
    if hasattr(type(value), "__next__"):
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
    if type(value).__module__ == "torch" and hasattr(value, "_version"):
        # PyTorch counts the operations that change a tensor in place.
        return None if value.is_inference() else value._version
    items = contents(value)
    first_items = itertools.islice(items, ITEMS_PER_LEVEL if depth else 0)
    inside = [snapshot(item, depth - 1) for item in first_items]
    return len(items), hash(tuple(map(id, itertools.islice(items, MAX_ITEMS_COMPARED)))), inside


def contents(value: Any) -> Any:
    """Returns the items of a container, or the attributes of any other object."""
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, (list, tuple, set, bytearray)) or type(value).__name__ == "deque":
        return value
    if callable(value) or isinstance(value, type(sys)):
        return ()
    names = [name for name in getattr(value, "__slots__", ()) if not name.startswith("__")]
    slots = [getattr(value, name, None) for name in names]
    return [*getattr(value, "__dict__", {}).values(), *slots]


def shares_state(one: Any, other: Any, depth: int = SNAPSHOT_DEPTH) -> bool:
    """Whether two values that were made in the same way hold the same mutable object."""
    if one is other and not isinstance(one, tuple):
        return not (callable(one) or isinstance(one, IMMUTABLE))
    pairs = itertools.islice(zip(contents(one), contents(other)), ITEMS_PER_LEVEL if depth else 0)
    return any(shares_state(left, right, depth - 1) for left, right in pairs)


def with_copies(arguments: Arguments, places: list[int]) -> Arguments:
    """Copies the arguments at these places. The keyword arguments follow the positional ones."""
    if not places:
        return arguments
    import copy

    args, kwargs = arguments
    values = [*args, *kwargs.values()]
    # One call copies them all, so that arguments that refer to each other still do.
    for index, copied in enumerate(copy.deepcopy([values[place] for place in places])):
        values[places[index]] = copied
    return tuple(values[: len(args)]), dict(zip(kwargs, values[len(args) :]))
