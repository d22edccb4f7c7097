"""Measures the size of a function's arguments, and copies those that a call mutates."""

from __future__ import annotations

import itertools
import sys

from perfx_worker.snapshot import DEPTH, ITEMS_PER_LEVEL, contents

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perfx_worker.case import Arguments

MAX_OBJECTS_IN_SMALL_COPY = 2_000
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


def shares_state(one: Any, other: Any, depth: int = DEPTH) -> bool:
    """Whether two values that were made in the same way hold the same mutable object."""
    if one is other and not isinstance(one, tuple):
        return not (callable(one) or isinstance(one, IMMUTABLE))
    # Two slices of an array or a tensor are different views of the same data.
    base = {"numpy": "base", "torch": "_base"}.get(type(one).__module__)
    if base and getattr(one, base, None) is not None:
        return getattr(one, base) is getattr(other, base, None)
    pairs = itertools.islice(zip(contents(one), contents(other)), ITEMS_PER_LEVEL if depth else 0)
    return any(shares_state(left, right, depth - 1) for left, right in pairs)


class LimitedMemo(dict):  # type: ignore[type-arg]
    """The memo of `copy.deepcopy`, which ends a copy that has too many objects."""

    def __setitem__(self, key: int, value: Any) -> None:
        if len(self) > MAX_OBJECTS_IN_SMALL_COPY:
            raise OverflowError
        super().__setitem__(key, value)


def with_copies(arguments: Arguments, places: list[int], is_small: bool = False) -> Arguments:
    """Copies the arguments at these places. The keyword arguments follow the positional ones.

    With `is_small`, this raises an exception if they consist of too many objects.
    """
    if not places:
        return arguments
    import copy

    args, kwargs = arguments
    values = [*args, *kwargs.values()]
    # One call copies them all, so that arguments that refer to each other still do.
    copies = copy.deepcopy([values[place] for place in places], LimitedMemo() if is_small else None)
    for index, copied in enumerate(copies):
        values[places[index]] = copied
    return tuple(values[: len(args)]), dict(zip(kwargs, values[len(args) :]))
