"""Runs the `setup` and `teardown` of one of asv's benchmarks, as often as its calls need them."""

from __future__ import annotations

from types import ModuleType

from perfx_worker.case import Case
from perfx_worker.lookup import layers
from perfx_worker.plain_suite import accepts
from perfx_worker.snapshot import CHANGED, Snapshot, identity

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perfx_worker.case import Arguments


class Sources:
    """A benchmark's function, its class and its module, in which settings are looked up in turn."""

    def __init__(self, module: ModuleType, holder: Any, name: str) -> None:
        self.function = getattr(holder, name)
        self.all = [self.function, module] if holder is module else [self.function, holder, module]

    def setting(self, name: str, default: Any = None) -> Any:
        values = (getattr(source, name, None) for source in self.all)
        return next((value for value in values if value is not None), default)

    def hooks(self, name: str) -> list[Any]:
        """Returns the `setup` or `teardown` functions, innermost first. asv ignores their case."""
        found = [
            getattr(source, key)
            for source in self.all
            for key in dir(source)
            if key.lower() == name
        ]
        return list(filter(callable, found))


class Setup:
    """`arguments` are the cached value and the parameters, which the hooks get too."""

    def __init__(self, sources: Sources, arguments: tuple[Any, ...]) -> None:
        self.sources = sources
        self.arguments = arguments
        self.written = layers(sources.function)[-1]
        self.used_names = getattr(getattr(self.written, "__code__", None), "co_names", ())
        self.instance = getattr(sources.function, "__self__", None)
        # A class method has no instance.
        attributes = getattr(self.instance, "__dict__", None)
        self.attributes: dict[str, Any] = attributes if isinstance(attributes, dict) else {}
        self.initial_attributes = dict(self.attributes)
        self.setups = sources.hooks("setup")[::-1]
        self.teardowns = sources.hooks("teardown")
        self.was_called = False

    def set_up(self) -> None:
        call_hooks(self.setups, self.arguments)

    def tear_down(self) -> None:
        call_hooks(self.teardowns, self.arguments)

    def before_call(self) -> Arguments:
        if self.was_called:
            self.tear_down()
            # The old input is freed first, so that the peak memory does not hold two of them.
            self.attributes.clear()
            self.attributes.update(self.initial_attributes)
            self.set_up()
        self.was_called = True
        return self.arguments, {}

    def case(self, is_peak_memory: bool) -> Case:
        """Describes the benchmark, which has just been set up."""
        function = self.sources.function
        case = Case(function, lambda _: (self.arguments, {}), self.written)
        if self.setups and (is_peak_memory or self.sources.setting("number") == 1):
            case.before_each = self.before_call
        elif self.setups:
            # `setup` can cost far more than a call, so it is repeated only if a call undoes it.
            before = {key: (value, Snapshot(value)) for key, value in self.state().items()}

            def after_first_call(*_: Any) -> None:
                case.after_each = None
                self.was_called = True
                now = self.state()
                for key, (value, snapshot) in before.items():
                    if identity(now.get(key)) != identity(value) or snapshot.change() == CHANGED:
                        case.before_each = self.before_call

            case.after_each = after_first_call
        if "SkipNotImplemented" in self.used_names:
            # The function may skip itself, which would count as a failure while it is measured.
            function(*self.arguments)
            self.was_called = True
        return case

    def state(self) -> dict[str, Any]:
        """Returns what `setup` may have made.

        That is the instance's attributes, and the class attributes and globals that the benchmark
        names.
        """
        values = {f"self.{name}": value for name, value in self.attributes.items()}
        scopes = [getattr(self.written, "__globals__", {}), *map(vars, type(self.instance).__mro__)]
        for index, scope in enumerate(scopes):
            values.update({f"{index}.{one}": scope[one] for one in self.used_names if one in scope})
        return {key: one for key, one in values.items() if not isinstance(one, (type, ModuleType))}


def call_hooks(hooks: list[Any], arguments: tuple[Any, ...]) -> None:
    """A hook with no parameters, such as a module's `setup`, serves benchmarks that have some."""
    for hook in hooks:
        if arguments and not accepts(hook, arguments) and accepts(hook, ()):
            hook()
        else:
            hook(*arguments)
