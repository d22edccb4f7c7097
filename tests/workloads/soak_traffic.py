"""Calls two functions at a steady rate, from threads and workers that come and go."""

import os
import threading
import time

BURST = 250
stop = threading.Event()
made = {"in_a_thread": 0, "in_a_worker": 0, "threads": 0, "workers": 0}


def in_a_thread():
    pass


def in_a_worker():
    pass


def burst(function):
    for _ in range(BURST):
        function()


def keep_threads_coming(rate):
    start = time.monotonic()
    while not stop.wait(max(0, start + made["in_a_thread"] / rate - time.monotonic())):
        pair = [threading.Thread(target=burst, args=[in_a_thread]) for _ in range(2)]
        for thread in pair:
            thread.start()
        for thread in pair:
            thread.join()
        made["in_a_thread"] += 2 * BURST
        made["threads"] += 2


def keep_workers_coming():
    while not stop.is_set():
        worker = os.fork()
        if not worker:
            for _ in range(4):
                time.sleep(0.05)
                burst(in_a_worker)
            os._exit(0)
        assert os.waitpid(worker, 0)[1] == 0
        made["in_a_worker"] += 4 * BURST
        made["workers"] += 1


def start(rate):
    global churners
    churners = [
        threading.Thread(target=keep_threads_coming, args=[rate]),
        threading.Thread(target=keep_workers_coming),
    ]
    for thread in churners:
        thread.start()


def finish():
    stop.set()
    for thread in churners:
        thread.join()
    return made
