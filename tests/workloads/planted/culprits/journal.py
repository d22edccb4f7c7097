"""A request waits for the disk, on the file that `JOURNAL` names."""

import os
import time

from planted.culprits import SLOW_SECONDS, served

ENTRY = bytes(4096)

journal = os.open(os.environ["JOURNAL"], os.O_WRONLY)


@served
def sync_each_entry(number):
    """Writes for a fixed time, since disks differ so much in speed."""
    end = time.monotonic() + SLOW_SECONDS
    while time.monotonic() < end:
        os.write(journal, ENTRY)
        os.fsync(journal)  # planted: sync_each_entry


@served
def buffer_entry(number):
    os.write(journal, ENTRY)
