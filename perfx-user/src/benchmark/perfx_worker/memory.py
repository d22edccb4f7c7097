"""Measures how much memory a call takes."""

from __future__ import annotations

import gc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perfx_worker.batch import BatchRunner
    from perfx_worker.case import Arguments


def peak_of_call(runner: BatchRunner, function: Any, arguments: Arguments) -> int:
    """Returns the peak bytes that a call allocates, minus those that the timed loop allocates."""
    import tracemalloc

    def peak(called: Any) -> int:
        tracemalloc.start()
        try:
            runner.run(called, arguments)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    async def empty_coroutine(*_: Any, **__: Any) -> None:
        pass

    empty: Any = empty_coroutine if runner.kind == "coroutine" else lambda *_, **__: ()
    # An empty function shows what the loop itself allocates. It is measured twice and the smaller
    # peak is used, since the first batch may also have to compile the loop.
    loop_bytes = 0 if runner.kind == "async generator" else min(peak(empty), peak(empty))
    return max(peak(function) - loop_bytes, 0)


def read_status(*keys: str) -> list[int]:
    """Returns sizes from the kernel's status file for this process, in bytes."""
    with open("/proc/self/status", "rb") as file:
        status = file.read()
    return [1024 * int(status.partition(key.encode() + b":")[2].split()[0]) for key in keys]


def release_free_memory() -> None:
    """Gives the C library's free memory back, so that a call that reuses it shows as growth."""
    try:
        from ctypes import CDLL

        CDLL(None).malloc_trim(0)
    except (ImportError, AttributeError, OSError):
        # Only glibc has this function.
        pass


class ResidentMemory:
    """Follows the process's resident memory, which shows what native code allocates too."""

    def __init__(self) -> None:
        # The kernel keeps one peak for a process. This holds it while `start_growth` has reset it.
        self._earlier_peak = 0
        self._at_start: list[int] | None = None

    def peak(self) -> int:
        return max(self._earlier_peak, *read_status("VmHWM"))

    def forget_peak(self) -> None:
        self._reset_kernels_peak()
        self._earlier_peak = 0

    def start_growth(self) -> None:
        self._earlier_peak = self.peak()
        gc.collect()
        release_free_memory()
        self._at_start = read_status("VmRSS", "RssFile") if self._reset_kernels_peak() else None

    def growth(self) -> dict[str, int] | None:
        """Returns how far the memory has risen since `start_growth`, and from which level.

        Mapped files do not count, since most of their growth is code that runs for the first time.
        """
        if self._at_start is None:
            return None
        peak, files = read_status("VmHWM", "RssFile")
        before = self._at_start[0] - self._at_start[1]
        return {"before_bytes": before, "growth_bytes": max(peak - files - before, 0)}

    def _reset_kernels_peak(self) -> bool:
        try:
            with open("/proc/self/clear_refs", "wb", buffering=0) as control:
                control.write(b"5")
        except OSError:
            return False
        return True
