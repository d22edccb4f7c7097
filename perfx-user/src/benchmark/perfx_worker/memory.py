"""Measures how much memory a call takes."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perfx_worker.batch import BatchRunner


def peak_of_call(runner: BatchRunner, function: Any, arguments: tuple[Any, ...], calls: Any) -> int:
    """Returns the peak bytes that a call allocates, minus those that the timed loop allocates."""
    import tracemalloc

    def peak(called: Any) -> int:
        tracemalloc.start()
        try:
            runner.run(called, arguments, calls)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    async def empty_coroutine(*_: Any) -> None:
        pass

    empty: Any = empty_coroutine if runner.kind == "coroutine" else lambda *_: ()
    # An empty function shows what the loop itself allocates. It is measured twice and the smaller
    # peak is used, since the first batch may also have to compile the loop.
    loop_bytes = 0 if runner.kind == "async generator" else min(peak(empty), peak(empty))
    return max(peak(function) - loop_bytes, 0)


def peak_rss() -> int:
    with open("/proc/self/status", "rb") as status:
        return 1024 * int(status.read().partition(b"VmHWM:")[2].split()[0])
