"""A request waits for another thread, which holds a lock or the GIL, or for another process.

The pid of each process that is waited for is added to the file `pids` in the home folder.
"""

import concurrent.futures
import multiprocessing
import os
import queue
import subprocess
import threading
import time

from planted.culprits import SLOW_SECONDS, served

catalog_lock = threading.Lock()
refreshes = queue.SimpleQueue()
refreshes_begun = queue.SimpleQueue()
is_indexing = threading.Event()


def refresh_catalog():
    while True:
        work, seconds = refreshes.get()
        with catalog_lock:  # planted: refresh_catalog
            refreshes_begun.put(None)
            work(seconds)


def begin_refresh(seconds, work=time.sleep):
    refreshes.put((work, seconds))
    refreshes_begun.get()


@served
def read_in_long_refresh(number):
    begin_refresh(SLOW_SECONDS)
    with catalog_lock:  # planted: read_in_long_refresh
        pass


@served
def read_in_refresh_by_child(number):
    """The refresher waits for a child while it holds the lock. The child itself never holds it."""
    begin_refresh(SLOW_SECONDS, lambda seconds: subprocess.run(["sleep", str(seconds)], check=True))
    with catalog_lock:  # planted: read_in_refresh_by_child
        pass


@served
def read_in_short_refresh(number):
    begin_refresh(0.001)
    with catalog_lock:
        pass


def build_index():
    checksum = 0
    while is_indexing.wait():
        for step in range(20_000):
            checksum = (checksum * 31 + step) % 1_000_003  # planted: build_index


@served
def poll_beside_indexer(number):
    """After each sleep, this waits a switch interval of 5 ms to get the GIL back."""
    is_indexing.set()
    end = time.monotonic() + 2 * SLOW_SECONDS
    while time.monotonic() < end:
        time.sleep(0.0005)  # planted: poll_beside_indexer
    is_indexing.clear()


@served
def poll_alone(number):
    for _ in range(5):
        time.sleep(0.0005)


def note_pid(pid):
    with open(os.path.expanduser("~/pids"), "a") as pids:
        print(pid, file=pids)


@served
def run_slow_child(number):
    child = subprocess.Popen(["sleep", str(SLOW_SECONDS)])
    child.wait()  # planted: run_slow_child
    note_pid(child.pid)


@served
def run_quick_child(number):
    subprocess.run(["true"], check=True)


def convert(seconds):
    time.sleep(seconds)
    return os.getpid()


@served
def submit_slow_job(number):
    pid = pool.submit(convert, SLOW_SECONDS).result()  # planted: submit_slow_job
    note_pid(pid)


@served
def submit_quick_job(number):
    pool.submit(convert, 0.001).result()


# The first job forks the worker, which must happen before there are other threads.
pool = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
pool.submit(os.getpid).result()
threading.Thread(target=refresh_catalog, name="refresher", daemon=True).start()
threading.Thread(target=build_index, name="indexer", daemon=True).start()
