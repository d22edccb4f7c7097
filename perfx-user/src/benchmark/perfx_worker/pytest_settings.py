"""Overrides those of a project's pytest settings that would spoil or prevent a measurement."""

from __future__ import annotations

import re
from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator
    from typing import Any

ARGUMENTS = (
    # Capturing would take stderr, to which the worker writes its stacks after a time-out.
    "--capture=no",
    # Rewritten assertions are slower than the project's code, and are compiled anew each time.
    "--assert=plain",
    "--tb=native",
    # This plugin turns warnings into errors, or keeps each one in memory.
    "-pno:warnings",
    # This plugin only warns too, and collects garbage several times before pytest ends.
    "-pno:unraisableexception",
    *("-o", "required_plugins="),
    *("-o", "log_file="),
    *("-o", "strict=false"),
    *("-o", "strict_config=false"),
    *("-o", "strict_markers=false"),
)
# These values replace what the project's `addopts` give pytest and its plugins.
OPTIONS: dict[str, Any] = {
    # pytest
    "keyword": "",
    "maxfail": 0,
    "strict": False,
    "strict_config": False,
    "strict_markers": False,
    "usepdb": False,
    "trace": False,
    "doctestmodules": False,
    "xmlpath": None,
    "log_file": None,
    # pytest-html
    "htmlpath": None,
    # pytest-xdist
    "numprocesses": 0,
    "dist": "no",
    "distload": False,
    "tx": [],
    "looponfail": False,
    # pytest-cov
    "cov_source": [],
    # pytest-randomly
    "randomly_seed": 0,
    "randomly_reorganize": False,
}
# A conftest.py may ask for these flags of pytest-benchmark and pytest-codspeed.
BENCHMARK_FLAGS = {
    "--benchmark-skip": False,
    "--benchmark-disable": False,
    "--benchmark-enable": True,
    "--benchmark-only": True,
    "--codspeed": True,
}
# An option that matches this is dropped if no plugin knows it.
DISPENSABLE_OPTION = (
    r"-n|--(benchmark-|codspeed|cov|no-cov|numprocesses|maxprocesses|dist|timeout|reruns|random)"
)
# A project's `-m` is dropped if it keeps benchmarks out of its ordinary test runs.
EXCLUDES_BENCHMARKS = r"(?i)\bnot\s+(\([^)]*)?\w*(bench|perf)"


def placeholders() -> list[ModuleType]:
    """Returns empty plugins with the names of the two benchmark plugins.

    pytest does not load a plugin whose name is taken, and a conftest.py that asks for it finds it.
    """
    from importlib.util import find_spec

    names = ["benchmark", "codspeed"] if find_spec("pytest_codspeed") else ["benchmark"]
    return [ModuleType(name) for name in names]


def override(options: Any) -> None:
    for name, value in OPTIONS.items():
        if hasattr(options, name):
            setattr(options, name, value)


class SettingsPlugin:
    """A pytest plugin. `error` is the exception that has kept pytest from starting, if any."""

    def __init__(self, pytest: Any, files: list[str]) -> None:
        self.files = files
        self.error: BaseException | None = None
        # pytest is imported late, so its decorators cannot stand at the definitions.
        wrapper = pytest.hookimpl(hookwrapper=True, tryfirst=True)
        wrapper(SettingsPlugin.pytest_cmdline_parse)
        wrapper(SettingsPlugin.pytest_load_initial_conftests)
        wrapper(SettingsPlugin.pytest_cmdline_main)
        pytest.hookimpl(optionalhook=True)(SettingsPlugin.pytest_timeout_set_timer)
        pytest.hookimpl(optionalhook=True)(SettingsPlugin.pytest_timeout_cancel_timer)

    def pytest_cmdline_parse(self) -> Generator[None, Any, None]:
        self.note_error((yield))

    def pytest_load_initial_conftests(
        self, early_config: Any, parser: Any, args: list[str]
    ) -> Generator[None, Any, None]:
        override(early_config.known_args_namespace)
        # pytest may have taken the value of an unknown option for the only path.
        early_config.known_args_namespace.file_or_dir = list(self.files)
        yield

        def is_unknown(argument: str) -> bool:
            return bool(parser.parse_known_and_unknown_args([argument])[1])

        # The value of a dropped option stays behind as a path, and perfx names the paths itself.
        for argument in parser.parse_known_and_unknown_args(args)[1]:
            if re.match(DISPENSABLE_OPTION, argument):
                args.remove(argument)
        for flag, value in BENCHMARK_FLAGS.items():
            if is_unknown(flag):
                parser.addoption(flag, action="store_true", default=value)

    def pytest_cmdline_main(self, config: Any) -> Generator[None, Any, None]:
        override(config.option)
        if re.search(EXCLUDES_BENCHMARKS, config.option.markexpr):
            config.option.markexpr = ""
        for mark in ("benchmark", "codspeed_benchmark", "filterwarnings"):
            config.addinivalue_line("markers", mark)
        # Checking would reject a conftest.py with a hook of a plugin that is not loaded.
        config.pluginmanager.check_pending = lambda: None
        self.note_error((yield))

    def pytest_internalerror(self, excinfo: Any) -> None:
        self.error = excinfo.value

    def pytest_keyboard_interrupt(self, excinfo: Any) -> None:
        self.error = excinfo.value

    def pytest_timeout_set_timer(self) -> bool:
        """Keeps pytest-timeout from starting a timer. perfx has a time limit of its own."""
        return True

    def pytest_timeout_cancel_timer(self) -> bool:
        return True

    def note_error(self, outcome: Any) -> None:
        if outcome.excinfo:
            self.error = outcome.excinfo[1]
