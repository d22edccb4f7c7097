"""Reads how long the importing thread has waited for a CPU, as the kernel counts it."""

import os

DESCRIPTOR = os.open("/proc/thread-self/schedstat", os.O_RDONLY)


def runqueue_ns():
    """Returns the total so far. It holds the GIL throughout, so as not to add a wait for it."""
    # Some builds that import this module, such as Debian 11's, cannot load ctypes.
    import ctypes

    counts = ctypes.create_string_buffer(100)
    ctypes.pythonapi.pread(DESCRIPTOR, counts, 99, ctypes.c_long(0))
    return int(counts.value.split()[1])
