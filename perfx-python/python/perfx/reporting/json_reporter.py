"""Writes a result as JSON."""

from __future__ import annotations

import dataclasses
import json
from typing import Any

from perfx._reports import Reportable


def to_json(result: object, indent: int | None = 2) -> str:
    """Writes a result's attributes, together with the keys with which the perfx command opens it.

    A list or a dict of results becomes an array or an object of them.
    """
    text = json.dumps(result, default=as_object)
    # JSON has no infinity, which the interval of a single sample reaches.
    return json.dumps(json.loads(text, parse_constant=lambda _: None), indent=indent)


def as_object(result: Any) -> dict[str, Any]:
    keys: dict[str, Any] = json.loads(result._report()) if isinstance(result, Reportable) else {}
    if dataclasses.is_dataclass(result):
        for name, value in vars(result).items():
            if not name.startswith("_"):
                keys.setdefault(name, value)
    if not keys:
        raise TypeError(f"perfx needs a result, and got {type(result).__name__}")
    return keys
