"""The decorators for functions and for classes."""

from __future__ import annotations

import functools
import inspect
import types
from typing import TYPE_CHECKING, Any, overload

from perfx._config import is_disabled, warn
from perfx._functions import check_callable, kind_of, name_of, source_of
from perfx._sites import Options, check_name
from perfx._wrappers import WRAPPERS, wrap_awaitable

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import TypedDict, TypeVar

    from typing_extensions import Unpack

    from perfx._sites import Switch

    Function = TypeVar("Function", bound=Callable[..., Any])
    Class = TypeVar("Class", bound=type)

    class Keywords(TypedDict, total=False):
        cpu: Switch
        memory: Switch
        gpu: Switch
        accelerator: Switch
        name: str | None
        repeatable: bool


class Decorator:
    """Holds the keywords that all decorators take."""

    def __init__(
        self,
        *,
        cpu: Switch = None,
        memory: Switch = None,
        gpu: Switch = None,
        accelerator: Switch = None,
        name: str | None = None,
        repeatable: bool = True,
    ) -> None:
        if name is not None:
            check_name(name)
        self.options = Options(cpu=cpu, memory=memory, gpu=gpu, accelerator=accelerator)
        self.name = name
        self.repeatable = repeatable

    def decorate(self, function: Any, name: str | None = None, awaits: bool = False) -> Any:
        if isinstance(function, (staticmethod, classmethod)):
            return type(function)(self.decorate(function.__func__, name, awaits))
        check_callable(function)
        if is_disabled():
            return function if self.repeatable else unrepeatable(function)
        kind = kind_of(function)
        if awaits and kind == "function":
            kind = "coroutine"
        flags = function.__code__.co_flags if type(function) is types.FunctionType else 0
        wrap = WRAPPERS[kind]
        if kind == "coroutine" and not flags & inspect.CO_COROUTINE:
            wrap = wrap_awaitable
        site = self.options.site(name or self.name or name_of(function), kind, *source_of(function))
        wrapper: Any = functools.update_wrapper(wrap(function, site), function)
        if flags & inspect.CO_ITERABLE_COROUTINE:
            wrapper = types.coroutine(wrapper)
        # A cached or a compiled function has methods, such as `cache_clear` or `lower`.
        for method in dir(type(function)):
            if not method.startswith("_") and inspect.isroutine(getattr(type(function), method, 0)):
                setattr(wrapper, method, getattr(function, method))
        wrapper._perfx_site = site
        return wrapper if self.repeatable else unrepeatable(wrapper)


def unrepeatable(function: Any) -> Any:
    """Sets the mark that `benchmark`, `complexity` and the perfx command look for."""
    marked = function if inspect.isfunction(function) else functools.partial(function)
    marked.repeatable = False  # type: ignore[union-attr]
    return marked


@overload
def performance(function: Function, /, **keywords: Unpack[Keywords]) -> Function: ...
@overload
def performance(**keywords: Unpack[Keywords]) -> Callable[[Function], Function]: ...
def performance(function: Any = None, /, **keywords: Unpack[Keywords]) -> Any:
    """Records a result for each call of a function, a generator or a coroutine.

    The keywords are `cpu`, `memory`, `gpu`, `accelerator`, `name` and `repeatable`.
    """
    decorate = Decorator(**keywords).decorate
    return decorate if function is None else decorate(function)


@overload
def aperformance(function: Function, /, **keywords: Unpack[Keywords]) -> Function: ...
@overload
def aperformance(**keywords: Unpack[Keywords]) -> Callable[[Function], Function]: ...
def aperformance(function: Any = None, /, **keywords: Unpack[Keywords]) -> Any:
    """Is like `performance`, and also awaits what a plain function returns."""
    decorate = functools.partial(Decorator(**keywords).decorate, awaits=True)
    return decorate if function is None else decorate(function)


@overload
def performance_class(cls: Class, /) -> Class: ...
@overload
def performance_class(
    *,
    include: Iterable[str] | None = None,
    exclude: Iterable[str] | None = None,
    **keywords: Unpack[Keywords],
) -> Callable[[Class], Class]: ...
def performance_class(
    cls: Any = None,
    /,
    *,
    include: Iterable[str] | None = None,
    exclude: Iterable[str] | None = None,
    **keywords: Unpack[Keywords],
) -> Any:
    """Decorates the methods that a class defines, and gives it `performance_summary()`."""
    decorator = Decorator(**keywords)
    included = None if include is None else as_set(include)
    excluded = as_set(exclude or ())

    def decorate(cls: Any) -> Any:
        sites = {}
        for name, method in chosen_methods(cls, included, excluded).items():
            # A method that has its own decorator keeps that one alone.
            if not hasattr(getattr(method, "__func__", method), "_perfx_site"):
                method = decorator.decorate(method, f"{decorator.name or name_of(cls)}.{name}")
                setattr(cls, name, method)
            sites[name] = getattr(getattr(method, "__func__", method), "_perfx_site", None)
        cls.performance_summary = staticmethod(functools.partial(summary_of, sites))
        return cls

    return decorate if cls is None else decorate(cls)


def as_set(names: Iterable[str]) -> set[str]:
    return {names} if isinstance(names, str) else set(names)


def chosen_methods(cls: type, included: set[str] | None, excluded: set[str]) -> dict[str, Any]:
    """Special methods, such as `__init__`, are chosen only by name."""
    method_types = (types.FunctionType, staticmethod, classmethod)
    methods = {name: one for name, one in vars(cls).items() if isinstance(one, method_types)}
    if included is None:
        included = {name for name in methods if not name.startswith("__")}
    for name in sorted(included - set(methods)):
        warn(f"`include` has {name!r}, but {name_of(cls)} itself defines no such method")
    return {name: one for name, one in methods.items() if name in included - excluded}


def summary_of(sites: dict[str, Any]) -> dict[str, dict[str, int]]:
    summary = {}
    for name, site in sites.items():
        calls, wall_ns, self_ns = site.totals() if site else (0, 0, 0)
        if calls:
            summary[name] = {
                "call_count": calls,
                "total_wall_ns": wall_ns,
                "total_inclusive_ns": wall_ns,
                "total_exclusive_ns": self_ns,
            }
    return summary
