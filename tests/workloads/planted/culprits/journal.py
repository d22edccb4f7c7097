"""A request waits for the disk, on the file that `JOURNAL` names."""

import mmap
import os
import time

from planted.culprits import SLOW_SECONDS, served

# `O_DIRECT` needs aligned memory. A large write keeps the wait for the disk longer than the wait
# for a CPU that follows it on a busy machine.
SNAPSHOT = mmap.mmap(-1, 32 << 20)

buffered = os.open(os.environ["JOURNAL"], os.O_WRONLY)
direct = os.open(os.environ["JOURNAL"], os.O_WRONLY | os.O_DIRECT)


@served
def write_through(number):
    """Writes for a fixed time, since disks differ so much in speed."""
    end = time.monotonic() + SLOW_SECONDS
    while time.monotonic() < end:
        os.pwrite(direct, SNAPSHOT, 0)  # planted: write_through


@served
def buffer_entry(number):
    os.write(buffered, bytes(4096))
