"""The `benchmark` fixture, with the interface that pytest-benchmark and pytest-codspeed give it."""

from __future__ import annotations

from time import perf_counter

from perfx_worker.case import Case
from perfx_worker.lookup import layers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perfx_worker.case import Arguments


class Stats(dict):  # type: ignore[type-arg]
    """pytest-benchmark's statistics, as keys and attributes, of the one call that a test sees."""

    def __init__(self, seconds: float) -> None:
        times = ("min", "max", "mean", "median", "total", "q1", "q3", "ld15iqr", "hd15iqr")
        super().__init__(dict.fromkeys(times, seconds))
        self.update(dict.fromkeys(("stddev", "iqr", "iqr_outliers", "stddev_outliers"), 0))
        self.update(rounds=1, iterations=1, outliers="0;0", ops=1 / seconds if seconds else 0)
        self.update(data=[seconds], sorted_data=[seconds])

    def __getattr__(self, name: str) -> Any:
        # pytest-benchmark has the figures both in `benchmark.stats` and in `benchmark.stats.stats`.
        if name == "stats":
            return self
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def as_dict(self, **_: Any) -> dict[str, Any]:
        return dict(self)


class BenchmarkFixture:
    """Hands the function that a test gives it to `measure`, and then calls it for the test."""

    enabled = True
    disabled = False
    skipped = False
    has_error = False
    cprofile = None
    cprofile_stats = None

    def __init__(self, item: Any, measure: Callable[[Case], None]) -> None:
        callspec = getattr(item, "callspec", None)
        mark = item.get_closest_marker("benchmark")
        self.name = item.name
        self.fullname = item.nodeid
        self.param = callspec.id if callspec else None
        self.params = callspec.params if callspec else None
        self.group = mark.kwargs.get("group") if mark else None
        self.extra_info: dict[str, Any] = {}
        self.stats: Stats | None = None
        self._written = layers(item.function)[-1]
        self._measure = measure

    def __call__(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._measure(Case(function, lambda _: (args, kwargs), self._written))
        return self._call_for_test(function, (args, kwargs))

    def pedantic(
        self,
        target: Any,
        args: Any = (),
        kwargs: dict[str, Any] | None = None,
        setup: Callable[[], Any] | None = None,
        teardown: Callable[..., object] | None = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> Any:
        """perfx chooses the numbers of calls. They only tell whether a second call is allowed."""
        given: Arguments = (tuple(args), dict(kwargs or {}))
        if setup is None and teardown is None:
            if (rounds + warmup_rounds) * iterations <= 1:
                return self._measure_one_call(target, given)
            return self(target, *given[0], **given[1])

        def set_up() -> Arguments:
            made = setup() if setup else None
            if not made:
                return given
            if any(given):
                raise TypeError("benchmark.pedantic got both a setup's values and args or kwargs")
            return tuple(made[0]), dict(made[1])

        self._measure(Case(target, lambda _: given, self._written, set_up, teardown))
        arguments = set_up()
        result = self._call_for_test(target, arguments)
        if teardown:
            teardown(*arguments[0], **arguments[1])
        return result

    def _measure_one_call(self, target: Any, given: Arguments) -> Any:
        """The call that perfx measures is also the one whose result the test gets."""
        calls: list[tuple[Any, float]] = []

        def call(*args: Any, **kwargs: Any) -> None:
            start = perf_counter()
            calls.append((target(*args, **kwargs), perf_counter() - start))

        vars(call)["__wrapped__"] = target
        self._measure(Case(call, lambda _: given, self._written, is_single_call=True))
        if not calls:
            return self._call_for_test(target, given)
        result, seconds = calls[0]
        self.stats = Stats(seconds)
        return result

    def weave(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError(
            "perfx does not support benchmark.weave: pass the function to benchmark() instead"
        )

    patch = weave

    def _call_for_test(self, function: Any, arguments: Arguments) -> Any:
        start = perf_counter()
        result = function(*arguments[0], **arguments[1])
        self.stats = Stats(perf_counter() - start)
        return result
