"""Recognizes a result that leaves its work to whoever uses it."""

from __future__ import annotations

import re
from types import FunctionType, GeneratorType

from perfx_worker.first_call import kind_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perfx_worker.case import Arguments

# This is a flag of a code object, as the `inspect` module documents it.
GENERATOR = 0x20
MAX_ITEMS_SEARCHED = 8
# Objects of these classes describe work that runs only when the object is used. Each class is given
# by its top-level package and its name.
LAZY_CLASSES = {
    ("_duckdb", "DuckDBPyRelation"),
    ("celery", "AsyncResult"),
    ("concurrent", "Future"),
    ("django", "QuerySet"),
    ("django", "RawQuerySet"),
    ("django", "SimpleTemplateResponse"),
    ("django", "StreamingHttpResponse"),
    ("duckdb", "DuckDBPyRelation"),
    ("ibis", "Expr"),
    ("multiprocessing", "ApplyResult"),
    ("pyspark", "DataFrame"),
    ("sqlalchemy", "Query"),
    ("starlette", "StreamingResponse"),
    ("tensorflow", "DatasetV2"),
    ("torch", "DataLoader"),
}


def lazy_type(result: Any, arguments: Arguments) -> str | None:
    """Names the type of a result that perfx has not consumed, if it defers work until its use."""
    kind = type(result)
    if kind is tuple and GeneratorType in map(type, result[:MAX_ITEMS_SEARCHED]):
        return "tuple with a generator"
    classes = {(str(one.__module__).partition(".")[0], one.__name__) for one in kind.__mro__}
    # xarray's objects have dask's method even when they hold their data.
    is_dask = hasattr(kind, "__dask_graph__") and result.__dask_graph__() is not None
    is_iterator = hasattr(kind, "__anext__") or kind_of(result, arguments) == "iterator"
    is_named_so = re.match("(Lazy|Deferred)([A-Z]|$)", kind.__name__)
    is_lazy = classes & LAZY_CLASSES or is_dask or is_iterator or is_named_so
    return kind.__name__ if is_lazy or computes_its_items(kind) else None


def computes_its_items(kind: type) -> bool:
    """Whether a class does work to give its items, and has no length that it already knows."""
    # A pydantic model iterates over fields that it holds.
    if hasattr(kind, "model_fields") or not does_work(kind, "__iter__"):
        return False
    return not hasattr(kind, "__len__") or does_work(kind, "__len__")


def does_work(kind: type, name: str) -> bool:
    """Whether a method is a generator, or calls or defines other Python code."""
    method = getattr(kind, name, None)
    if not isinstance(method, FunctionType):
        return False
    code = method.__code__
    called = [method.__globals__.get(one) or getattr(kind, one, None) for one in code.co_names]
    has_calls = any(isinstance(one, FunctionType) for one in called)
    has_inner_code = any(isinstance(one, type(code)) for one in code.co_consts)
    return (
        bool(code.co_flags & GENERATOR) or has_calls or has_inner_code or "range" in code.co_names
    )
