"""Counts what a call executes."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable


def count(call: Callable[[], object], by_place: bool) -> dict[str, Any]:
    raise NotImplementedError
