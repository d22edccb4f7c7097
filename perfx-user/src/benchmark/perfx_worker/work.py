"""Counts what one call executes. docs/internals/work-and-reasons.md describes the method."""

from __future__ import annotations

import gc
import os
import sys
import time
from _thread import get_ident

from perfx_worker.work_events import HAS_MONITORING, start_monitoring, start_tracing
from perfx_worker.work_places import places_of
from perfx_worker.work_tree import STANDARD_FOLDER, CallTree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any, Callable

# A thread that is older than the call works for it only if it waits for jobs in one of these files.
# Before Python 3.12, only the first kind of thread can be traced.
JOB_SOURCES = (
    "concurrent/futures/thread.py",
    "multiprocessing/pool.py",
    "queue.py",
    "asyncio/base_events.py",
)
# The callbacks run on top of the user's deepest frame.
CALLBACK_FRAMES = 20

# This holds the function that stops the count in progress.
stoppers: list[Callable[[], None]] = []


def stop_counting() -> None:
    while stoppers:
        stoppers.pop()()


# A forked child cannot report its count, so counting would only slow it down.
os.register_at_fork(after_in_child=stop_counting)


def waits_for_jobs(frame: FrameType | None) -> bool:
    sources = JOB_SOURCES if HAS_MONITORING else JOB_SOURCES[:1]
    files = [STANDARD_FOLDER + source for source in sources]
    while frame and frame.f_code.co_filename not in files:
        frame = frame.f_back
    return frame is not None


def background_threads() -> set[int]:
    """Returns the threads that run whether or not the benchmark is called."""
    frames = sys._current_frames()
    del frames[get_ident()]
    return {thread for thread, frame in frames.items() if not waits_for_jobs(frame)}


def cpu_ns_by_thread(threads: set[int]) -> dict[int, int]:
    """Leaves out the threads that have ended, and those that `threading` did not start."""
    threading: Any = sys.modules.get("threading")
    used = {}
    for thread in threading.enumerate() if threads and threading else ():
        if thread.ident in threads and thread.native_id:
            try:
                # Linux derives the id of a thread's CPU clock from the thread's id in this way.
                used[thread.ident] = time.clock_gettime_ns(~thread.native_id << 3 | 6)
            except OSError:
                continue
    return used


def blocking_waits() -> int:
    """Returns how many times this thread has given up its CPU to wait for something."""
    import resource

    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


def count(call: Callable[[], object], by_place: bool) -> dict[str, Any]:
    """Makes the call, and returns its counts. ../work.rs defines the reply."""
    background = background_threads()
    tree = CallTree(background)
    # The collector would run finalizers at times that depend on everything before the call.
    was_collecting = gc.isenabled()
    gc.collect()
    gc.disable()
    recursion_limit = sys.getrecursionlimit()
    sys.setrecursionlimit(recursion_limit + CALLBACK_FRAMES)
    cpu_before = cpu_ns_by_thread(background)
    waits_before = blocking_waits()
    try:
        stoppers.append(start_monitoring(tree) if HAS_MONITORING else start_tracing(tree))
        call()
    finally:
        stop_counting()
        tree.running.clear()
        if sys.getrecursionlimit() == recursion_limit + CALLBACK_FRAMES:
            sys.setrecursionlimit(recursion_limit)
        if was_collecting:
            gc.enable()
    has_waited = blocking_waits() > waits_before
    cpu_after = cpu_ns_by_thread(set(cpu_before))
    return {
        **tree.totals(),
        "has_waited": has_waited,
        "background_cpu_ns": sum(cpu_after[thread] - cpu_before[thread] for thread in cpu_after),
        "places": places_of(tree) if by_place else None,
    }
