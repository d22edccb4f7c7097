"""Finds the benchmarks that a project already has, and takes a session through them."""

from __future__ import annotations

import os

from perfx_worker.asv_suite import AsvSuite
from perfx_worker.case import Problem
from perfx_worker.lookup import Refusal
from perfx_worker.plain_suite import find_plain
from perfx_worker.pytest_suite import Collector, Runner
from perfx_worker.suite_files import Classifier, python_files, read
from perfx_worker.suite_imports import benchmarks_in, run_in_modules
from perfx_worker.suite_keyword import Keyword
from perfx_worker.suite_names import FileNames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perfx_worker.case import Session
    from perfx_worker.suite_imports import Finder


class Listing:
    """Gathers the benchmarks that the PATHs and `-k` select, and the files that have problems."""

    def __init__(self, paths: list[str], keyword: str | None) -> None:
        self.keyword = Keyword(keyword or "")
        self.file_names = FileNames(paths)
        self.benchmarks: dict[str, dict[str, Any]] = {}
        self.problems: dict[str, Problem] = {}
        # For each file, these are the node ids that select from it. An empty one selects all.
        self.node_ids: dict[str, list[str]] = {}
        self.files: dict[str, list[str]] = {"pytest": [], "asv": [], "plain": []}
        classifier = Classifier()
        for path in paths:
            location, _, node_id = path.partition("::")
            root = self.file_names.absolute(location)
            for file in python_files(root) if os.path.isdir(root) else [root]:
                if not os.path.isfile(file):
                    continue
                self.node_ids.setdefault(file, []).append(node_id)
                name = self.file_names.name_of(file)
                for harness in classifier.harnesses(file, name, is_named=file == root):
                    if file not in self.files[harness]:
                        self.files[harness].append(file)

    def is_selected(self, name: str, file: str, marks: list[str]) -> bool:
        path_in_file = name.partition("::")[2]
        is_named = any(
            node_id in ("", path_in_file)
            or path_in_file.startswith((f"{node_id}::", f"{node_id}["))
            for node_id in self.node_ids.get(file, [])
        )
        return is_named and self.keyword.matches([name, *marks])

    def add(self, name: str, harness: str, file: str, is_peak_memory: bool) -> None:
        entry = {"name": name, "harness": harness, "file": file, "is_peak_memory": is_peak_memory}
        self.benchmarks.setdefault(name, entry)

    def add_problem(self, file: str, problem: Problem) -> None:
        """A file that cannot be imported is no failure if `-k` evidently selects nothing in it."""
        name = self.file_names.name_of(file)
        source = read(file).decode(errors="replace")
        if source and not self.keyword.may_match(name, source):
            reason = f"-k does not seem to select it, and it cannot be imported: {problem.summary}"
            problem = Problem("skipped", reason)
        self.problems.setdefault(name, problem)

    def add_tests(self, scratch: str) -> None:
        collector = Collector(self.file_names, scratch)
        collector.start(self.files["pytest"])
        for file, problem in collector.problems.items():
            self.add_problem(file, problem)
        for name, item in collector.items.items():
            marks = [mark.name for mark in item.iter_markers()]
            if self.is_selected(name, str(item.path), marks):
                self.add(name, "pytest", str(item.path), is_peak_memory=False)

    def add_functions(self, harness: str, find: Finder) -> None:
        for file in self.files[harness]:
            found = benchmarks_in(file, find, self.file_names)
            if isinstance(found, Problem):
                self.add_problem(file, found)
                continue
            for name, benchmark in found.items():
                if not self.is_selected(name, file, []):
                    continue
                if benchmark.unsupported:
                    self.problems[name] = Problem("skipped", benchmark.unsupported)
                else:
                    self.add(name, harness, file, benchmark.is_peak_memory)


def discover(paths: list[str], keyword: str | None, scratch: str) -> dict[str, Any]:
    """Lists the benchmarks under `paths`. This imports their files, and calls none of them.

    `scratch` is an empty folder, which perfx removes even if this process crashes.
    """
    listing = Listing(paths, keyword)
    # pytest goes first, since it refuses a file if a module of that name is already imported.
    if listing.files["pytest"]:
        listing.add_tests(scratch)
    listing.add_functions("asv", AsvSuite(scratch).find)
    listing.add_functions("plain", find_plain)
    problems = [{"name": name, **vars(problem)} for name, problem in listing.problems.items()]
    return {"benchmarks": list(listing.benchmarks.values()), "problems": problems}


def run(harness: str, paths: list[str], names: list[str], scratch: str, session: Session) -> None:
    """Begins and ends each of `names` in turn, whether or not this process can find it."""
    file_names = FileNames(paths)
    if harness != "pytest":
        find = AsvSuite(scratch).find if harness == "asv" else find_plain
        run_in_modules(find, file_names, names, session)
        return
    try:
        runner = Runner(file_names, scratch, session)
    except Refusal as refusal:
        for _ in names:
            session.begin()
            session.end(Problem("failed", "; ".join(refusal.args)))
    else:
        runner.run(names)
