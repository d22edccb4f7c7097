"""Says what a function is called, where it was written, and whether it may be repeated."""

from __future__ import annotations

import inspect

from perfx_worker.lookup import layers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perfx._native import Config


def name_of(function: Any) -> str:
    """A partial gets the name of its function, and another nameless object that of its class."""
    named = next((one for one in layers(function) if hasattr(one, "__qualname__")), type(function))
    module = getattr(named, "__module__", None)
    return f"{module}.{named.__qualname__}" if module else str(named.__qualname__)


def source_of(function: Any) -> tuple[str, int]:
    code = getattr(layers(function)[-1], "__code__", None)
    return (code.co_filename, code.co_firstlineno) if inspect.iscode(code) else ("", 0)


def kind_of(function: Any) -> str:
    for candidate in (function, type(function).__call__):
        if inspect.iscoroutinefunction(candidate):
            return "coroutine"
        if inspect.isasyncgenfunction(candidate):
            return "async generator"
        if inspect.isgeneratorfunction(candidate):
            return "generator"
    return "function"


def check_callable(function: object) -> None:
    if not callable(function):
        raise TypeError(
            f"perfx needs a function, and got {type(function).__name__} {function!r:.60}"
        )


def check_repeatable(function: Any, config: Config) -> None:
    """Refuses a function that a decorator or pyproject.toml has marked as unsafe to repeat."""
    name = name_of(function)
    marks = filter(None, (config.mark_of(name_of(one)) for one in layers(function)))
    if any(getattr(one, "repeatable", True) is False for one in layers(function)):
        source = "repeatable=False"
    elif mark := next(marks, None):
        source = f'"{mark}" in pyproject.toml'
    else:
        return
    raise ValueError(
        f"{name} is marked as not repeatable, by {source}, and this would call it many times. "
        "Measure the calls that happen anyway, with @performance"
    )
