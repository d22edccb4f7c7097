"""The latest results of each decorated function and block in this process."""

from __future__ import annotations

from perfx import _native
from perfx._results import PerformanceResult, make_result
from perfx._sites import check_name, stored_name


def get_results(name: str) -> list[PerformanceResult]:
    """Returns the results of a name such as "shop.views.checkout" or "checkout", oldest first."""
    check_name(name)
    return _native.results(stored_name(name), make_result)


def clear_results() -> None:
    _native.clear_results()
