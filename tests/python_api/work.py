"""Work of a known size."""

import time

MS = 1_000_000


def burn(milliseconds):
    """Uses this much CPU time, however loaded the machine is."""
    end = time.thread_time_ns() + milliseconds * MS
    while time.thread_time_ns() < end:
        sum(range(100))
