"""The wrapper for each kind of function.

Each wrapper is of its function's own kind, since frameworks call a function by its kind.

Each wrapper holds the extension's names in its closure. At exit Python sets a module's globals to
None, while destructors may still call decorated functions.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import AsyncGenerator, Callable, Generator
    from typing import Any

    from perfx._native import Site

    Function = Callable[..., Any]


def wrap_function(function: Function, site: Site) -> Function:
    from perfx._native import new_span

    def measured(*args: Any, **kwargs: Any) -> Any:
        # A `with` statement would be slower, and on Python 3.14 Ctrl-C can skip its `__exit__`.
        span = new_span(site)
        try:
            span.__enter__()
            return function(*args, **kwargs)
        except BaseException as error:
            span.__exit__(type(error), error, None)
            raise
        finally:
            span.end()

    return measured


def wrap_generator(function: Function, site: Site) -> Function:
    from perfx._native import Steps, new_span

    def measured(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with new_span(site) as span:
            return (yield from Steps(span, function(*args, **kwargs), yields_items=True))

    return measured


def wrap_coroutine(function: Function, site: Site) -> Function:
    from perfx._native import Steps, new_span

    async def measured(*args: Any, **kwargs: Any) -> Any:
        with new_span(site) as span:
            return await Steps(span, function(*args, **kwargs), yields_items=False)

    return measured


def wrap_awaitable(function: Function, site: Site) -> Function:
    """Wraps a callable that returns something to await, which need not be a coroutine."""

    async def run(*args: Any, **kwargs: Any) -> Any:
        return await function(*args, **kwargs)

    return wrap_coroutine(run, site)


def wrap_async_generator(function: Function, site: Site) -> Function:
    from perfx._native import Steps, new_span

    async def measured(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        with new_span(site) as span:
            items = function(*args, **kwargs)
            step = first_step(items)
            while True:
                try:
                    # The list lets the item be yielded without a variable that would keep it alive.
                    pending = [await Steps(span, step, yields_items=False)]
                except StopAsyncIteration:
                    return
                span.pause()
                try:
                    step = items.asend((yield pending.pop()))
                except BaseException as error:
                    step = items.athrow(error)

    return measured


def first_step(items: AsyncGenerator[Any, Any]) -> Any:
    """Starts an async generator without telling the event loop, since its wrapper closes it.

    Otherwise a loop that shuts down would close the two at the same time.
    """
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return items.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


WRAPPERS = {
    "function": wrap_function,
    "generator": wrap_generator,
    "coroutine": wrap_coroutine,
    "async generator": wrap_async_generator,
}
