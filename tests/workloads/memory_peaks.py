"""Functions that grow their process by a known amount, and others that only fault a lot.

The tests find each culprit by the comment on its line.
"""

import asyncio
import contextlib
import importlib
import mmap
import os
import sys
import tempfile
import threading

MB = 1_000_000
PAGE = mmap.PAGESIZE

kept = []


def fresh(megabytes):
    """Maps memory in small pages, which goes back to the kernel once it is closed."""
    memory = mmap.mmap(-1, megabytes * MB, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    return memory


def touch(memory):
    memory[::PAGE] = bytes(len(range(0, len(memory), PAGE)))


def spike(megabytes=200):
    return len(b"x" * (megabytes * MB))  # planted: spike


def many_objects():
    rows = [bytes(400) + b"x" for _ in range(400_000)]  # planted: many_objects
    return len(rows)


def repeated_spikes():
    for _ in range(4):
        spike(100)


def leak_beside_a_buffer():
    for _ in range(30):
        buffer = fresh(20)
        touch(buffer)
        kept.append(b"x" * (5 * MB))  # planted: leak_beside_a_buffer
        buffer.close()


def huge_pages():
    numpy = sys.modules["numpy"]
    return numpy.ones(400 * MB // 8).size  # planted: huge_pages


def grow_much(barrier):
    parts = []
    for _ in range(20):
        barrier.wait()
        parts.append(b"x" * (12 * MB))  # planted: grow_much
    barrier.wait()


def grow_less(barrier):
    parts = []
    for _ in range(20):
        barrier.wait()
        parts.append(b"x" * (5 * MB))  # planted: grow_less
    barrier.wait()


def reuse_a_buffer(barrier=None):
    for _ in range(20):
        if barrier:
            barrier.wait()
        with fresh(8) as buffer:
            touch(buffer)
    if barrier:
        barrier.wait()


def grow_in_three_threads():
    barrier = threading.Barrier(3)
    targets = grow_much, grow_less, reuse_a_buffer
    threads = [threading.Thread(target=target, args=[barrier]) for target in targets]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def spike_after(event):
    event.wait()
    spike()


async def awaited_spike(in_worker):
    await asyncio.sleep(0)
    for _ in range(2):
        if in_worker:
            suspended = threading.Event()
            asyncio.get_running_loop().call_soon(suspended.set)
            await asyncio.to_thread(spike_after, suspended)
        else:
            spike()


async def bystander():
    await asyncio.sleep(0)


def spike_beside_a_bystander():
    """Runs the coroutines by hand, since the spike would also block an event loop."""
    waiting = bystander()
    waiting.send(None)
    for coroutine in awaited_spike(False), waiting:
        with contextlib.suppress(StopIteration):
            while True:
                coroutine.send(None)


def spike_in_a_worker():
    asyncio.run(awaited_spike(True))


def import_a_large_module():
    with tempfile.TemporaryDirectory() as folder:
        with open(f"{folder}/large_table.py", "w") as source:
            source.write(f"TABLE = b'x' * {100 * MB}")
        sys.path.append(folder)
        importlib.import_module("large_table")
        del sys.modules["large_table"], sys.path[-1]


def read_a_mapped_file():
    with tempfile.TemporaryFile() as file:
        file.truncate(100 * MB)
        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
            return len(mapped[::PAGE])


def write_to_shared_pages(memory):
    touch(memory)


def copy_on_write():
    """Writes to a buffer whose pages a forked child shares."""
    memory = fresh(100)
    touch(memory)
    released, release = os.pipe()
    child = os.fork()
    if child == 0:
        os.read(released, 1)
        os._exit(0)
    write_to_shared_pages(memory)
    os.write(release, b"x")
    os.waitpid(child, 0)
