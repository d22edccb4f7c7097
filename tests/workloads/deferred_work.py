"""Functions whose real work a plain timing loop would miss. Each knows how long that work takes."""

import concurrent.futures
import ctypes
import functools
import io
import itertools
import multiprocessing
import os
import threading
import time

# `--setup` may replace the clocks in the `time` module.
clock = time.perf_counter
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
SCALE = int(os.environ.get("SCALE", "1"))


def spin(seconds):
    end = clock() + seconds
    while clock() < end:
        pass


def sorts(items):
    assert items[0] > items[1]
    items.sort()


def sorts_by_keyword(*, shelf, **others):
    assert others == {"not a name": 1}
    sorts(shelf["items"])


class Connection:
    def __init__(self):
        self.lock = threading.Lock()
        self.sent = []


def sends(connection):
    connection.sent.append(1)


def needs_the_original(items):
    assert items is ORIGINAL
    items.append(1)


ORIGINAL = []


@functools.lru_cache(None)
def cached(key):
    spin(0.002 * SCALE)


def calls_the_cache():
    cached(1)


@functools.lru_cache(None)
def settings():
    assert not hasattr(settings, "is_loaded")
    settings.is_loaded = True


def reads_settings():
    settings()


class Template:
    @functools.cached_property
    def compiled(self):
        spin(0.002)
        return "code"


def renders(template):
    return template.compiled


def closes_its_cursor():
    import sqlite3

    cursor = sqlite3.connect(":memory:").execute("select 1")
    cursor.close()
    return cursor


PENDING = [0.002]


def drains_a_global():
    while PENDING:
        spin(PENDING.pop() * SCALE)


class Query:
    def __iter__(self):
        return iter(self.run())

    def run(self):
        return []


class Pair:
    first = second = 0

    def __iter__(self):
        return iter((self.first, self.second))


def maps():
    return map(spin, [0.001, 0.001])


def never_ends():
    return itertools.repeat(None)


def opens():
    return io.StringIO("line\n" * 3)


def takes_anything(*_):
    pass


def promises():
    return concurrent.futures.Future()


def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def in_a_new_pool():
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(burn, [0.01, 0.01], 1)
        pool.close()
        pool.join()


def in_a_running_pool(pool):
    pool.map(burn, [0.01 * SCALE, 0.01 * SCALE], 1)


def allocates_natively(size):
    block = ctypes.c_void_p(libc.malloc(size * SCALE))
    ctypes.memset(block, 1, size * SCALE)
    libc.free(block)
