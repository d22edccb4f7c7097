"""Measures the CPU time of the processes that the benchmark has started."""

from __future__ import annotations

import os
from resource import RUSAGE_CHILDREN, getrusage
from time import clock_gettime_ns

NS_PER_TICK = 1_000_000_000 // os.sysconf("SC_CLK_TCK")
MAX_PROCESSES = 4_096


def children_cpu_ns() -> int:
    """Returns the CPU time so far of all descendants, whether they still run or have ended."""
    total = 0
    descendants = children_of(os.getpid())
    for pid in descendants:
        total += cpu_ns_of(pid)
        if len(descendants) < MAX_PROCESSES:
            descendants.extend(children_of(pid))
    reaped = getrusage(RUSAGE_CHILDREN)
    return total + round(1e9 * (reaped.ru_utime + reaped.ru_stime))


def children_of(pid: int) -> list[int]:
    children: list[int] = []
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return children
    for thread in threads:
        try:
            with open(f"/proc/{pid}/task/{thread}/children", "rb") as listing:
                children.extend(map(int, listing.read().split()))
        except OSError:
            # The thread has just ended.
            continue
    return children


def cpu_ns_of(pid: int) -> int:
    """Returns the CPU time of a process and of its reaped children, or 0 if it is gone."""
    try:
        # This is the id that `clock_getcpuclockid` gives a process's CPU clock on Linux.
        own_ns = clock_gettime_ns(~pid << 3 | 2)
        with open(f"/proc/{pid}/stat", "rb") as stat:
            reaped_ticks = stat.read().rpartition(b")")[2].split()[13:15]
    except OSError:
        return 0
    return own_ns + NS_PER_TICK * sum(map(int, reaped_ticks))
