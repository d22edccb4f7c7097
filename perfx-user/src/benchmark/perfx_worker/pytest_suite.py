"""Has pytest collect a project's benchmarks and set them up, while perfx makes the calls."""

from __future__ import annotations

import contextlib
import os
import sys
from types import ModuleType

from perfx_worker.case import Case, Problem
from perfx_worker.lookup import Refusal, layers
from perfx_worker.pytest_fixture import BenchmarkFixture
from perfx_worker.pytest_settings import ARGUMENTS, SettingsPlugin, placeholders
from perfx_worker.suite_files import FIXTURES
from perfx_worker.suite_imports import seed_random
from perfx_worker.suite_names import is_within
from perfx_worker.suite_problems import NO_FILE, NOT_FOUND, problem_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator
    from typing import Any

    from perfx_worker.case import Session
    from perfx_worker.suite_names import FileNames

OLDEST_PYTEST = 7
NOT_CALLED = Problem(
    "skipped", "the test does not call the benchmark fixture, or the project replaces that fixture"
)


def import_pytest() -> Any:
    from importlib import import_module

    fix = f"install pytest {OLDEST_PYTEST} or later for {sys.executable}, or give --python"
    try:
        pytest = import_module("pytest")
    except ImportError as error:
        raise Refusal(f"these benchmarks are written for pytest: {error}", fix) from None
    if not hasattr(pytest, "version_tuple"):
        raise Refusal(f"pytest {pytest.__version__} is too old", fix)
    return pytest


class Collector:
    """A pytest plugin that collects the benchmarks in some files, and runs none."""

    def __init__(self, file_names: FileNames, scratch: str) -> None:
        self.pytest = import_pytest()
        self.file_names = file_names
        self.scratch = scratch
        self.files: list[str] = []
        # These are the benchmarks by name, in the order in which pytest would run them.
        self.items: dict[str, Any] = {}
        # This says why a file, or a part of it, was not collected.
        self.problems: dict[str, Problem] = {}
        self._names: dict[Any, str] = {}
        self._taken: set[str] = set()
        self._collects_bench_functions = False
        self.pytest.hookimpl(hookwrapper=True)(Collector.pytest_make_collect_report)
        self.pytest.hookimpl(tryfirst=True)(type(self).pytest_runtestloop)

    def start(self, files: list[str]) -> None:
        """Runs pytest. If a conftest.py stops it from starting, it runs without that folder."""
        self.files = files
        while self.files:
            settings = SettingsPlugin(self.pytest, self.files)
            plugins = [*placeholders(), settings, self, *self.more_plugins()]
            cache = ("-o", f"cache_dir={os.path.join(self.scratch, 'pytest')}")
            seed_random()
            try:
                self.pytest.main([*ARGUMENTS, *cache, *self.files], plugins)
            except (Exception, SystemExit) as raised:
                settings.error = raised
            error = settings.error
            if error is None:
                return
            if isinstance(error, self.pytest.UsageError):
                cause = str(error).strip().partition("error: ")[2] or str(error)
                fix = "install the plugins that the project's pytest settings need, or fix those"
                raise Refusal(f"pytest cannot start: {' '.join(cause.split())}", fix)
            affected = self.files
            if type(error).__name__ == "ConftestImportFailure":
                folder = os.path.dirname(getattr(error, "path", ""))
                affected = [file for file in self.files if is_within(file, folder)] or self.files
            self.problems.update(dict.fromkeys(affected, problem_of(cause_of(error))))
            self.files = [file for file in self.files if file not in affected]

    def more_plugins(self) -> list[Any]:
        return []

    def pytest_sessionstart(self, session: Any) -> None:
        config = session.config
        config.args = list(self.files)
        patterns = config.getini("python_functions")
        self._collects_bench_functions = any(one.startswith("bench") for one in patterns)
        config.addinivalue_line("python_functions", "bench_")

    def pytest_make_collect_report(self, collector: Any) -> Generator[None, Any, None]:
        report = (yield).get_result()
        raised = getattr(getattr(report, "call", None), "excinfo", None)
        if raised:
            affected = [file for file in self.files if is_within(file, str(collector.path))]
            self.problems.update(dict.fromkeys(affected, problem_of(cause_of(raised.value))))

    def pytest_itemcollected(self, item: Any) -> None:
        """Names a benchmark before any plugin has reordered or dropped the tests."""
        if not isinstance(item, self.pytest.Function):
            return
        is_test = self._collects_bench_functions or not item.name.startswith("bench_")
        if uses_fixture(item) or (is_test and any(map(item.get_closest_marker, FIXTURES))):
            path_in_file = item.nodeid.partition("::")[2]
            name = self.file_names.benchmark_name(str(item.path), path_in_file, self._taken)
            self._taken.add(name)
            self._names[item] = name

    def pytest_collection_finish(self, session: Any) -> None:
        self.items = {self._names[item]: item for item in session.items if item in self._names}

    def pytest_runtestloop(self) -> bool:
        return True


def cause_of(error: BaseException) -> BaseException:
    """Returns the project's exception, if pytest has wrapped it in one of its own."""
    is_wrapper = type(error).__name__ in ("ConftestImportFailure", "CollectError")
    return cause_of(error.__cause__) if is_wrapper and error.__cause__ else error


def uses_fixture(item: Any) -> bool:
    return any(name in item.fixturenames for name in FIXTURES)


class Runner(Collector):
    """A pytest plugin that takes a session through the named benchmarks."""

    def __init__(self, file_names: FileNames, scratch: str, session: Session) -> None:
        super().__init__(file_names, scratch)
        self.session = session
        self.pending: list[str] = []
        self.problem: Problem | None = None
        self.was_measured = False
        self.pytest.hookimpl(hookwrapper=True)(Runner.pytest_runtest_makereport)

    def run(self, names: list[str]) -> None:
        self.pending = list(names)
        files = dict.fromkeys(map(self.file_names.file_of, names))
        self.problems = {file: NO_FILE for file in files if not os.path.isfile(file)}
        try:
            self.start([file for file in files if file not in self.problems])
        except Refusal as refusal:
            self.problems.update(dict.fromkeys(files, Problem("failed", "; ".join(refusal.args))))
        # Any names that are left were not reached, since pytest did not start or has stopped.
        self.items = {}
        self.pytest_runtestloop()

    def more_plugins(self) -> list[Any]:
        def codspeed_benchmark(request: Any) -> BenchmarkFixture:
            return BenchmarkFixture(request.node, self.measure)

        def benchmark(request: Any) -> BenchmarkFixture:
            return BenchmarkFixture(request.node, self.measure)

        def benchmark_weave(benchmark: BenchmarkFixture) -> Any:
            return benchmark.weave

        plugin = ModuleType("perfx_fixtures")
        for function in (codspeed_benchmark, benchmark, benchmark_weave):
            setattr(plugin, function.__name__, self.pytest.fixture(function))
        return [plugin]

    def pytest_runtestloop(self) -> bool:
        while self.pending:
            name = self.pending.pop(0)
            self.session.begin()
            if name in self.items:
                following = next(
                    (self.items[one] for one in self.pending if one in self.items), None
                )
                self.session.end(self.run_test(self.items[name], following))
            else:
                self.session.end(self.problems.get(self.file_names.file_of(name), NOT_FOUND))
        return True

    def run_test(self, item: Any, following: Any) -> Problem | None:
        """Runs one test, and keeps the fixtures that it shares with the following one.

        This bypasses the hook `pytest_runtest_protocol`, in which plugins repeat or fork a test.
        """
        self.item = item
        self.problem = None
        self.was_measured = False
        if not uses_fixture(item):
            self.time_whole_test(item)
        try:
            seed_random()
            sys.modules["_pytest.runner"].runtestprotocol(item, log=False, nextitem=following)
        except BaseException as error:
            # After `pytest.exit`, pytest has left the test's fixtures set up.
            with contextlib.suppress(Exception):
                item.session._setupstate.teardown_exact(following)
            return problem_of(error)
        return self.problem or (None if self.was_measured else NOT_CALLED)

    def time_whole_test(self, item: Any) -> None:
        """Makes a test that has only the mark measure itself, after one ordinary run."""
        import inspect

        run_once = item.runtest

        def runtest() -> None:
            run_once()
            if self.was_measured:
                # The test has asked for the fixture while it ran.
                return
            written = layers(item.function)[-1]
            if type(item) is self.pytest.Function and not inspect.iscoroutinefunction(written):
                kwargs = {name: item.funcargs[name] for name in item._fixtureinfo.argnames}
                self.measure(Case(item.obj, lambda _: ((), kwargs), written))
            else:
                # Only the plugin that has made this test knows how to call it.
                self.measure(Case(run_once, lambda _: ((), {}), written))

        item.runtest = runtest

    def measure(self, case: Case) -> None:
        if self.was_measured:
            raise RuntimeError("a test can use the benchmark fixture only once")
        expected_failure = sys.modules["_pytest.skipping"].evaluate_xfail_marks(self.item)
        if expected_failure:
            self.pytest.xfail(expected_failure.reason)
        self.was_measured = True
        self.session.measure(case)

    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if self.problem or report.passed:
            return
        if hasattr(report, "wasxfail"):
            reason = report.wasxfail.replace("reason: ", "", 1)
            self.problem = Problem("skipped", f"it is expected to fail: {reason}".rstrip(": "))
        elif call.excinfo:
            self.problem = problem_of(call.excinfo.value)
        else:
            self.problem = Problem("failed", str(report.longrepr))
