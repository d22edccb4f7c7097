"""Finds the caches that would answer every call of a benchmark but the first."""

from __future__ import annotations

import functools
import gc
import os

from perfx_worker.lookup import VARARGS, layers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LRU_CACHE = type(functools.lru_cache(len))
STANDARD_LIBRARY = os.path.dirname(os.__file__)


def name_of(cache: Any) -> str:
    return f"{getattr(cache, '__module__', '')}.{getattr(cache, '__qualname__', 'cache')}"


def own_caches(function: Any) -> list[Any]:
    """Returns the caches that decorate the function itself."""
    return [one for one in layers(function) if callable(getattr(one, "cache_clear", None))]


def called_caches(function: Any) -> list[Any]:
    """Returns the cached functions that the function's own code calls by name.

    Deeper caches are left alone, and so is a cached function with no parameters. Such a cache often
    holds state that the program needs, such as its connection to a database.
    """
    code = getattr(layers(function)[-1], "__code__", None)
    if code is None:
        return []
    names = {*code.co_names, *code.co_freevars}
    caches = [one for one in gc.get_objects() if type(one) is LRU_CACHE]
    return [one for one in caches if getattr(one, "__name__", "") in names and is_memoized(one)]


def is_memoized(cache: Any) -> bool:
    """Whether the cache is of a function with parameters, from outside the standard library."""
    code = getattr(layers(cache)[-1], "__code__", None)
    if code is None:
        return False
    is_standard = (
        code.co_filename.startswith(STANDARD_LIBRARY) and "-packages/" not in code.co_filename
    )
    return bool(code.co_argcount or code.co_flags & VARARGS) and not is_standard


def lookups(function: Any) -> dict[str, int]:
    """Returns how often each of the function's `called_caches` has been asked so far."""
    return {name_of(cache): sum(cache.cache_info()[:2]) for cache in called_caches(function)}


def find_caches(function: Any, names: list[str]) -> list[Any]:
    caches = own_caches(function) or called_caches(function)
    return [cache for cache in caches if name_of(cache) in names]
