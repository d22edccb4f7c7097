"""The statistics and the tree of many calls, from a `Profiler` or from `trace`."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import IO, Any

from perfx import _native
from perfx._reports import Reportable


@dataclass
class Stats:
    """The wall times of the calls of one function or block."""

    name: str
    count: int
    errors: int
    total_ns: int
    self_ns: int
    min_ns: int
    max_ns: int
    mean_ns: float
    median_ns: int
    p95_ns: int
    p99_ns: int
    stdev_ns: float


@dataclass
class Node:
    """The calls of one function or block, inside one chain of callers."""

    name: str
    count: int
    errors: int
    total_ns: int
    self_ns: int
    children: list[Node]


def stats_of(function: dict[str, Any]) -> Stats:
    wall = function["metrics"]["wall_ns"]
    return Stats(
        name=function["name"],
        count=function["calls"],
        errors=function["errors"],
        total_ns=wall["total"],
        self_ns=function["metrics"]["self_ns"]["total"],
        min_ns=wall["min"],
        max_ns=wall["max"],
        mean_ns=wall["mean"],
        median_ns=wall["median"],
        p95_ns=wall["p95"],
        p99_ns=wall["p99"],
        stdev_ns=wall["stddev"],
    )


def node_of(node: dict[str, Any]) -> Node:
    return Node(
        name=node["function"],
        count=node["calls"],
        errors=node["errors"],
        total_ns=node["wall_ns"],
        self_ns=node["self_ns"],
        children=list(map(node_of, node["children"])),
    )


class CallTree(Reportable):
    @property
    def data(self) -> dict[str, Any]:
        """The whole result, with the keys of docs/reference/results.md."""
        data: dict[str, Any] = json.loads(self._report())
        return data

    @property
    def stats(self) -> dict[str, Stats]:
        """The statistics of each function or block of which a call has ended, by its full name."""
        called = [function for function in self.data["functions"] if function["calls"]]
        return {function["name"]: stats_of(function) for function in called}

    @property
    def tree(self) -> list[Node]:
        """The calls that ran inside no other. Those with the most time come first."""
        return list(map(node_of, self.data["tree"]))

    def __getitem__(self, name: str) -> Stats:
        """Gives the statistics of a full name, or of the only one that ends in `name`."""
        stats = self.stats
        matching = [name] if name in stats else [one for one in stats if one.endswith(f".{name}")]
        if len(matching) != 1:
            known = ", ".join(matching or stats) or "none"
            raise KeyError(f"{name} names no single function or block. There are: {known:.500}")
        return stats[matching[0]]

    def format_tree(self) -> str:
        return _native.region_summary(self._report()).rstrip("\n")

    def print_tree(self, file: IO[str] | None = None) -> None:
        """Prints the statistics, and then the tree."""
        print(self.format_tree(), file=file)
