"""Imports benchmark files, and runs the benchmarks of the harnesses that need nothing more."""

from __future__ import annotations

import binascii
import importlib
import os
import sys

from perfx_worker.case import Problem
from perfx_worker.suite_problems import NO_FILE, NOT_FOUND, problem_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import ModuleType
    from typing import Any, Callable

    from perfx_worker.case import Session
    from perfx_worker.suite_names import FileNames

    # Lists the benchmarks in a module.
    Finder = Callable[[ModuleType], Iterator["Benchmark"]]


class Benchmark:
    """One benchmark in a module.

    `run` sets it up, has the session measure it, and tears it down. `unsupported` says why perfx
    does not run a benchmark of this kind.
    """

    def __init__(
        self,
        path_in_file: str,
        run: Callable[[Session], Problem | None],
        is_peak_memory: bool = False,
        unsupported: str = "",
    ) -> None:
        self.path_in_file = path_in_file
        self.run = run
        self.is_peak_memory = is_peak_memory
        self.unsupported = unsupported


def seed_random() -> None:
    """Makes a suite that draws its inputs from `random` draw the same ones in every process."""
    import random

    random.seed(0)


def import_file(file: str) -> ModuleType:
    """Imports a file as a part of the package that holds it, so that relative imports work."""
    from importlib import util

    root, stem = os.path.split(file[: -len(".py")])
    parts = [] if stem == "__init__" else [stem]
    top_file = file
    while root != os.sep and os.path.isfile(os.path.join(root, "__init__.py")):
        top_file = os.path.join(root, "__init__.py")
        root, package = os.path.split(root)
        parts.insert(0, package)
    # The folder goes last, since a benchmark file often has the name of the module that it times.
    if root not in sys.path:
        sys.path.append(root)
    try:
        spec = None if "." in parts[0] else util.find_spec(parts[0])
    except ValueError:
        spec = None
    if not spec or os.path.realpath(spec.origin or "") != os.path.realpath(top_file):
        # Another module has this name, so the file or its package gets one of its own.
        parts[0] = f"{parts[0].replace('.', '_')}_{binascii.crc32(os.fsencode(top_file)):08x}"
        if parts[0] not in sys.modules:
            load_as(parts[0], top_file)
    return importlib.import_module(".".join(parts))


def load_as(name: str, file: str) -> None:
    from importlib import util

    spec = util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        raise ImportError(f"{file} is not a Python file")
    module = sys.modules[name] = util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise


def own_members(module: ModuleType) -> Iterator[tuple[str, Any]]:
    """Yields a module's public functions and classes, without those that it has imported."""
    for name, value in list(vars(module).items()):
        if name.startswith("_") or not callable(value):
            continue
        home = sys.modules.get(getattr(value, "__module__", None) or "", module)
        if home is module or getattr(home, getattr(value, "__name__", name), None) is not value:
            yield name, value


def benchmarks_in(file: str, find: Finder, files: FileNames) -> dict[str, Benchmark] | Problem:
    """Imports a file, and returns its benchmarks by name."""
    if not os.path.isfile(file):
        return NO_FILE
    named: dict[str, Benchmark] = {}
    try:
        seed_random()
        for benchmark in find(import_file(file)):
            named[files.benchmark_name(file, benchmark.path_in_file, named)] = benchmark
    except BaseException as error:
        return problem_of(error)
    return named


def run_in_modules(find: Finder, files: FileNames, names: list[str], session: Session) -> None:
    """Runs the named benchmarks. Each file is imported when its first benchmark is due."""
    imported: dict[str, dict[str, Benchmark] | Problem] = {}
    for name in names:
        session.begin()
        file = files.file_of(name)
        if file not in imported:
            imported[file] = benchmarks_in(file, find, files)
        found = imported[file]
        if isinstance(found, Problem):
            session.end(found)
        elif name in found:
            session.end(attempt(found[name], session))
        else:
            session.end(NOT_FOUND)


def attempt(benchmark: Benchmark, session: Session) -> Problem | None:
    try:
        seed_random()
        return benchmark.run(session)
    except BaseException as error:
        return problem_of(error)
