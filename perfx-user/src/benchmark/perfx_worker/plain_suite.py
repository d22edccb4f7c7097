"""Finds plain benchmarks: functions named `bench_*` that can be called with no argument."""

from __future__ import annotations

import functools

from perfx_worker.case import Case
from perfx_worker.lookup import layers
from perfx_worker.suite_imports import Benchmark, own_members

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import ModuleType
    from typing import Any

    from perfx_worker.case import Session

# Depending on its version, pytest gives a fixture one of these attributes.
FIXTURE_MARKS = ("_pytestfixturefunction", "_fixture_function_marker")


def find_plain(module: ModuleType) -> Iterator[Benchmark]:
    for name, value in own_members(module):
        if not name.startswith("bench_") or isinstance(value, type):
            continue
        if accepts(value, ()) and not any(hasattr(value, mark) for mark in FIXTURE_MARKS):
            yield Benchmark(name, functools.partial(run_function, value))


def accepts(function: Any, arguments: tuple[Any, ...]) -> bool:
    import inspect

    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    except ValueError:
        # A built-in function may have no signature.
        pass
    return True


def run_function(function: Any, session: Session) -> None:
    session.measure(Case(function, lambda _: ((), {}), layers(function)[-1]))
