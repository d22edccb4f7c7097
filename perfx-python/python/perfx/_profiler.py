"""Sums up the decorated calls and the blocks of a part of a program."""

from __future__ import annotations

from perfx import _native
from perfx._block import performance_block
from perfx._call_tree import CallTree
from perfx._reports import measuring_costs


class Profiler(CallTree):
    """Counts every decorated call and every block, in all threads, from now until it is stopped.

    The end of a `with` statement stops it.
    """

    def __init__(self) -> None:
        self._profiler = _native.Profiler()
        self.start()

    def start(self) -> None:
        """Goes on after `stop`, and adds to the same figures."""
        self._profiler.set_active(True)

    def stop(self) -> None:
        self._profiler.set_active(False)

    def __enter__(self) -> Profiler:
        self.start()
        return self

    def __exit__(self, kind: object, exception: object, traceback: object) -> None:
        self.stop()

    def region(self, name: str) -> performance_block:
        """Gives a block that measures only its wall time."""
        return performance_block(name, cpu=False, memory=False, gpu=False, accelerator=False)

    def __str__(self) -> str:
        return self.format_tree()

    def _report(self) -> str:
        return self._profiler.report(measuring_costs())
