"""Finds the files that hold benchmarks, by reading them. Importing a file would run its code."""

from __future__ import annotations

import os
import re
from importlib.util import find_spec

from perfx_worker.suite_names import is_within

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from collections.abc import Iterator

FIXTURES = ("benchmark", "codspeed_benchmark")
ASV_TIME = r"time_.|Time[A-Z_]."
ASV_PEAK_MEMORY = r"peakmem_.|PeakMem[A-Z_]."
ASV_OTHERS = r"(track|mem|timeraw)_.|(Track|Mem|Timeraw)[A-Z_]."
ASV_ANY = f"{ASV_TIME}|{ASV_PEAK_MEMORY}|{ASV_OTHERS}"
# This matches a path in which a folder or the file is named for benchmarks.
BENCHMARK_PATH = r"(?i)(^|[/_-])(bench(es|marks?|marking)?|perf(ormance)?|asv)([/_.-]|$)"
SKIPPED_FOLDERS = ("build", "_build", "dist", "node_modules", "site-packages", "__pycache__")
# A folder with one of these is a virtual environment, a conda environment or a cache.
SKIPPED_FOLDER_MARKS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
SKIPPED_FILES = ("setup.py", "conftest.py", "noxfile.py", "__main__.py")
ASV_CONFIGS = ("asv.conf.json", "asv.conf.jsonc")


def python_files(folder: str) -> Iterator[str]:
    """Yields the Python files in and below a folder, apart from what tools have put there."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if is_searched(parent, name))
        # asv keeps environments, each with a copy of the project, beside its configuration.
        if any(config in files for config in ASV_CONFIGS) and "env" in folders:
            folders.remove("env")
        for name in sorted(files):
            if name.endswith(".py") and not name.startswith(".") and name not in SKIPPED_FILES:
                yield os.path.join(parent, name)


def is_searched(parent: str, name: str) -> bool:
    if name.startswith(".") or name.endswith((".egg", ".egg-info")):
        return False
    if name in SKIPPED_FOLDERS:
        return os.path.isfile(os.path.join(parent, name, "__init__.py"))
    marks = (os.path.join(parent, name, mark) for mark in SKIPPED_FOLDER_MARKS)
    return not any(map(os.path.exists, marks))


def read(file: str) -> bytes:
    """Returns nothing for what is not a readable regular file. Opening a pipe would block."""
    try:
        if not os.path.isfile(file):
            return b""
        with open(file, "rb") as source:
            return source.read()
    except OSError:
        return b""


class Outline:
    """The definitions that importing a file makes. Those inside functions are left out."""

    def __init__(self, source: bytes) -> None:
        import ast

        self.functions: list[ast.FunctionDef | ast.AsyncFunctionDef] = []
        self.methods: list[tuple[str, ast.FunctionDef | ast.AsyncFunctionDef]] = []
        self.has_subclass = False
        pending: list[tuple[str, ast.AST]] = [("", ast.parse(source))]
        for owner, node in pending:
            if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
                if owner:
                    self.methods.append((owner, node))
                else:
                    self.functions.append(node)
            elif isinstance(node, ast.ClassDef):
                self.has_subclass |= bool(node.bases)
                pending.extend((node.name, child) for child in node.body)
            elif not isinstance(node, ast.expr):
                pending.extend((owner, child) for child in ast.iter_child_nodes(node))
        self.callables = [*self.functions, *(method for _, method in self.methods)]


def required_parameters(function: ast.FunctionDef | ast.AsyncFunctionDef) -> list[str]:
    given = function.args
    positional = [*given.posonlyargs, *given.args]
    required = positional[: len(positional) - len(given.defaults)]
    required += [one for index, one in enumerate(given.kwonlyargs) if not given.kw_defaults[index]]
    return [one.arg for one in required if one.arg not in ("self", "cls")]


class Classifier:
    """Tells which harnesses a file has benchmarks for. It remembers what each folder configures."""

    def __init__(self) -> None:
        self.fixtures: dict[str, set[str]] = {}
        self.asv_folders: dict[str, list[str]] = {}

    def harnesses(self, file: str, name: str, is_named: bool) -> list[str]:
        """`name` is the file's name in results. `is_named` says that a PATH is this very file."""
        source = read(file)
        folder = os.path.dirname(file)
        fixtures = self.fixtures_in(folder)
        is_configured = any(is_within(file, one) for one in self.asv_folders_above(folder))
        is_likely = is_named or is_configured or bool(re.search(BENCHMARK_PATH, name))
        words = "|".join(["bench", r"class \w*Suite", *fixtures])
        if not is_likely and not re.search(words.encode(), source):
            return []
        try:
            outline = Outline(source)
        except (SyntaxError, ValueError, RecursionError):
            # Importing the file reports the error, and runs none of its code.
            pattern = rb"def (bench_|test\w*\([^)]*benchmark)"
            is_asv = is_likely and re.search(rb"def (time|peakmem)_", source)
            return ["plain"] if is_named or is_asv or re.search(pattern, source) else []

        found = []
        if has_pytest_benchmarks(outline, source, with_dependents(fixtures, outline), is_likely):
            found.append("pytest")
        if has_asv_benchmarks(outline, source, is_likely, is_configured):
            found.append("asv")
        if any(is_plain_benchmark(function) for function in outline.functions):
            found.append("plain")
        is_test_file = re.match(r"test_|.*_test\.py$", os.path.basename(file))
        is_among_benchmarks = is_likely and "bench" in name.lower() and find_spec("pytest")
        if not found and is_test_file and (is_named or is_among_benchmarks):
            # Its tests may be inherited, or get their mark or their fixture from a plugin.
            found.append("pytest")
        return found

    def fixtures_in(self, folder: str) -> set[str]:
        """Returns the benchmark fixtures, with those that a conftest.py builds on them."""
        if folder not in self.fixtures:
            parent = os.path.dirname(folder)
            known = set(FIXTURES) if parent == folder else self.fixtures_in(parent)
            try:
                known = with_dependents(known, Outline(read(os.path.join(folder, "conftest.py"))))
            except (SyntaxError, ValueError, RecursionError):
                # pytest reports the error if a benchmark needs this file.
                pass
            self.fixtures[folder] = known
        return self.fixtures[folder]

    def asv_folders_above(self, folder: str) -> list[str]:
        """Returns the `benchmark_dir` of each configuration of asv in or above a folder."""
        if folder not in self.asv_folders:
            parent = os.path.dirname(folder)
            found = [] if parent == folder else list(self.asv_folders_above(parent))
            for name in ASV_CONFIGS:
                # The file is JSON with comments, which the json module cannot read.
                text = re.sub(rb"(?ms)^\s*(//.*?$|/\*.*?\*/)", b"", read(f"{folder}/{name}"))
                setting = re.search(rb'"benchmark_dir"\s*:\s*"([^"]*)"', text)
                if text:
                    relative = os.fsdecode(setting[1]) if setting else "benchmarks"
                    found.append(os.path.normpath(os.path.join(folder, relative)))
            self.asv_folders[folder] = found
        return self.asv_folders[folder]


def is_fixture(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    import ast

    return any("fixture" in ast.dump(decorator) for decorator in function.decorator_list)


def with_dependents(fixtures: set[str], outline: Outline) -> set[str]:
    """Returns `fixtures`, with each fixture in a file that uses one of them, however indirectly."""
    known = set(fixtures)
    candidates = list(filter(is_fixture, outline.callables))
    while True:
        users = {one.name for one in candidates if known.intersection(required_parameters(one))}
        if users <= known:
            return known
        known |= users


def has_pytest_benchmarks(
    outline: Outline, source: bytes, fixtures: set[str], is_likely: bool
) -> bool:
    # A project can configure other prefixes, so any function counts in a likely file.
    tests = [
        one for one in outline.callables if is_likely or one.name.startswith(("test", "bench_"))
    ]
    if any(fixtures.intersection(required_parameters(test)) for test in tests):
        return True
    pattern = rb"""(mark\.|(usefixtures|getfixturevalue)\(["'])(codspeed_)?benchmark\b"""
    return bool(tests and re.search(pattern, source))


def has_asv_benchmarks(
    outline: Outline, source: bytes, is_likely: bool, is_configured: bool
) -> bool:
    """Names such as `time_ago` are common in other code, so a name alone is not enough."""
    if is_configured:
        return outline.has_subclass or any(re.match(ASV_ANY, one.name) for one in outline.callables)
    has_parameters = bool(re.search(rb"\b(params|parameterize|setup_cache)\b", source))
    if is_likely and has_parameters and outline.has_subclass and b"from ." in source:
        # The class may inherit its benchmarks from another file of the suite.
        return True
    candidates = outline.callables
    if not is_likely:
        candidates = [method for owner, method in outline.methods if owner.endswith("Suite")]
    return any(
        re.match(ASV_ANY, one.name) and (has_parameters or not required_parameters(one))
        for one in candidates
    )


def is_plain_benchmark(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    if not function.name.startswith("bench_") or is_fixture(function):
        return False
    return not required_parameters(function)
