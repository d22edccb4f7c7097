"""Finds and runs benchmarks that are written for asv (airspeed velocity). asv is not needed."""

from __future__ import annotations

import functools
import itertools
import os
import re
from types import FunctionType, MethodType

from perfx_worker.asv_setup import Setup, Sources
from perfx_worker.case import Problem
from perfx_worker.lookup import layers
from perfx_worker.plain_suite import accepts
from perfx_worker.suite_files import ASV_ANY, ASV_OTHERS, ASV_PEAK_MEMORY
from perfx_worker.suite_imports import Benchmark, own_members

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import ModuleType
    from typing import Any

    from perfx_worker.case import Session

MAX_VALUE_LENGTH = 40


class AsvSuite:
    """Keeps what each `setup_cache` has made. Benchmarks run in folders under `scratch`."""

    def __init__(self, scratch: str) -> None:
        self.scratch = scratch
        self.caches: dict[Any, tuple[str, bytes]] = {}

    def find(self, module: ModuleType) -> Iterator[Benchmark]:
        for name, value in own_members(module):
            if not isinstance(value, type):
                if is_benchmark(name, value):
                    yield from self.variants(module, None, name, name)
            elif not getattr(value, "__abstractmethods__", None):
                for method in methods_of(value):
                    yield from self.variants(module, value, method, f"{name}::{method}")

    def variants(
        self, module: ModuleType, owner: type | None, name: str, path: str
    ) -> Iterator[Benchmark]:
        """Yields a benchmark for each combination of a function's parameters."""
        kind = kind_name(name, getattr(owner or module, name))
        if re.match(ASV_OTHERS, kind):
            reason = "perfx runs only asv's time_ and peakmem_ benchmarks"
            yield Benchmark(path, lambda _: Problem("skipped", reason), unsupported=reason)
            return
        try:
            sources = Sources(module, owner() if owner else module, name)
            axes = parameter_axes(sources.setting("params", []))
        except Exception as error:
            yield Benchmark(path, functools.partial(raise_again, error))
            return
        labels = list(sources.setting("param_names", []))
        for chosen in itertools.product(*map(enumerate, axes)):
            texts = [describe(value, index) for index, value in chosen]
            for axis, label in enumerate(labels[: len(texts)]):
                texts[axis] = f"{label}={texts[axis]}"
            parameters = tuple(value for _, value in chosen)
            yield Benchmark(
                f"{path}[{','.join(texts)}]" if texts else path,
                functools.partial(self.run, module, owner, name, parameters),
                is_peak_memory=bool(re.match(ASV_PEAK_MEMORY, kind)),
            )

    def run(
        self,
        module: ModuleType,
        owner: type | None,
        name: str,
        parameters: tuple[Any, ...],
        session: Session,
    ) -> Problem | None:
        sources = Sources(module, owner() if owner else module, name)
        if getattr(sources.function, "skip_benchmark", False):
            return Problem("skipped", "it is marked with skip_benchmark")
        if parameters in sources.setting("skip_params", []):
            return Problem("skipped", "its parameters are among its skip_params")
        project_folder = os.getcwd()
        try:
            try:
                setup = Setup(sources, (*self.enter_folder(sources), *parameters))
                setup.set_up()
            except NotImplementedError as error:
                return Problem("skipped", f"its setup raised {error!r}")
            try:
                is_peak_memory = re.match(ASV_PEAK_MEMORY, kind_name(name, sources.function))
                session.measure(setup.case(bool(is_peak_memory)))
            finally:
                setup.tear_down()
        finally:
            os.chdir(project_folder)
        return None

    def enter_folder(self, sources: Sources) -> tuple[Any, ...]:
        """Changes to the benchmark's temporary folder, and returns its cached value if it has one.

        The benchmarks that share a `setup_cache` share its folder, and each gets its own copy of
        the value.
        """
        import pickle
        import tempfile

        setup_cache = sources.setting("setup_cache")
        if setup_cache is None:
            os.chdir(tempfile.mkdtemp(dir=self.scratch))
            return ()
        # An inherited method can make another value for each class.
        key = (layers(setup_cache)[-1], type(getattr(setup_cache, "__self__", None)))
        if key not in self.caches:
            folder = tempfile.mkdtemp(dir=self.scratch)
            os.chdir(folder)
            for setup in sources.hooks("setup")[::-1]:
                if not isinstance(setup, MethodType) and accepts(setup, ()):
                    setup()
            self.caches[key] = (folder, pickle.dumps(setup_cache()))
        folder, pickled = self.caches[key]
        os.chdir(folder)
        value = pickle.loads(pickled)
        return () if value is None else (value,)


def raise_again(error: Exception, _: Session) -> None:
    raise error


def kind_name(name: str, function: Any) -> str:
    """Returns the name whose prefix says what a benchmark measures."""
    return str(getattr(function, "benchmark_name", name)).rpartition(".")[2]


def is_benchmark(name: str, value: Any) -> bool:
    is_function = isinstance(value, (FunctionType, MethodType))
    return is_function and bool(re.match(ASV_ANY, kind_name(name, value)))


def methods_of(owner: type) -> list[str]:
    """Lists a class's benchmarks in the order of their definitions, the inherited ones first."""
    names = dict.fromkeys(name for base in owner.__mro__[::-1] for name in vars(base))
    return [name for name in names if is_benchmark(name, getattr(owner, name, None))]


def parameter_axes(params: Any) -> list[list[Any]]:
    """`params` is a list of values for one parameter, or a list of such lists."""
    given = list(params)
    if given and not isinstance(given[0], (list, tuple)):
        return [given]
    return [list(axis) for axis in given]


def describe(value: Any, index: int) -> str:
    """Names a parameter's value. An object's repr is not used, since a revision can change it."""
    import numbers

    if value is None or isinstance(value, (str, numbers.Number)):
        return str(value)
    if isinstance(value, os.PathLike):
        return os.path.basename(os.fsdecode(value))
    if isinstance(value, (list, tuple)) and len(value) < MAX_VALUE_LENGTH:
        text = f"({','.join(describe(item, index) for item in value)})"
        if len(text) <= MAX_VALUE_LENGTH:
            return text
    for attribute in ("__name__", "name"):
        name = getattr(value, attribute, None)
        if isinstance(name, str) and name.isidentifier():
            return name
    return f"{type(value).__name__}{index}"
