"""Traffic that is uneven over time, between processes or between calls."""

import itertools
import os
import sqlite3
import threading
import time


def handle(seconds=0, fails=False):
    if seconds:
        time.sleep(seconds)
    if fails:
        raise ValueError


def call_from_threads(threads, calls, seconds, slow_every=0):
    """Makes the calls from many threads. One in `slow_every` takes 300 ms."""
    numbers = itertools.count(1)

    def work():
        while (number := next(numbers)) <= calls:
            handle(0.3 if slow_every and number % slow_every == 0 else seconds)

    workers = [threading.Thread(target=work) for _ in range(threads)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def call_nonstop(cpu_seconds, fails=False):
    """Calls `handle` nonstop for this much CPU time, and returns the number of calls."""
    calls, end = 0, time.process_time() + cpu_seconds
    while time.process_time() < end:
        sum(range(2_000))
        calls += 1
        try:
            handle(fails=fails)
        except ValueError:
            pass
    return calls


def start_worker():
    """Forks an idle worker. Returns a function that makes it call nonstop, and waits for it."""
    reader, writer = os.pipe()
    pid = os.fork()
    if pid == 0:
        os.read(reader, 1)
        call_nonstop(1)
        os._exit(0)

    def finish():
        os.write(writer, b"!")
        os.waitpid(pid, 0)

    return finish


database = sqlite3.connect(":memory:")
database.execute("create table orders (id integer primary key, cents)")
database.executemany("insert into orders values (?, ?)", [(number, 5) for number in range(200)])


def query(first, last):
    return database.execute(
        "select * from orders where id between ? and ?", (first, last)
    ).fetchall()


def list_orders(batch):
    return [row for first in range(0, 200, batch) for row in query(first, first + batch - 1)]
