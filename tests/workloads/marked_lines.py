"""Functions that spend their time at known lines. A comment on each such line gives it a name."""

import asyncio
import hashlib
import os
import queue
import threading
import time

import planted_causes


def lines():
    with open(__file__) as source:
        marked = ((line.partition("  # ")[2].strip(), at) for at, line in enumerate(source, 1))
        return {name: at for name, at in marked if name.isidentifier()}


def computes():
    for _ in range(40):
        sum(range(100_000))  # hot


def naps():
    time.sleep(0.03)  # nap


def waits_in_the_library():
    try:
        queue.Queue().get(timeout=0.02)  # library
    except queue.Empty:
        pass


def outer():
    computes()
    naps()
    waits_in_the_library()


def on_a_new_thread():
    thread = threading.Thread(target=outer)
    thread.start()
    thread.join()


def runs_new_code(count):
    """Runs new code objects. Each is freed before the next is made, which may reuse its address."""
    for index in range(count):
        exec(compile("\n" * index + "time.sleep(0.03)", f"made{index}.py", "exec"))


async def handler(blocks):
    await asyncio.sleep(0.01)  # short
    if blocks:
        time.sleep(0.04)  # blocks
    await asyncio.sleep(0.15)  # long


async def serve():
    await asyncio.gather(*(handler(index == 19) for index in range(20)))


def run_handlers():
    asyncio.run(serve())


def numbers():
    for number in range(3):
        time.sleep(0.01)  # step
        yield number


def consumes():
    for _ in numbers():
        time.sleep(0.03)  # consumer


def in_a_greenlet(other):
    time.sleep(0.01)  # own
    other.switch()
    time.sleep(0.01)  # again


def run_greenlets():
    import greenlet

    traced = greenlet.greenlet(in_a_greenlet)
    traced.switch(greenlet.getcurrent())
    time.sleep(0.05)
    traced.switch()


def heavy():
    planted_causes.spin(0.006)


def light():
    end = time.thread_time() + 0.002
    while time.thread_time() < end:
        sum(range(3_000))


def sleeps_forever():
    threading.Event().wait()


def main_loop(seconds):
    """Returns the share of the CPU time that `heavy` used, and of the wall time spent asleep."""
    start, cpu_start, heavy_s, naps_s = time.perf_counter(), time.thread_time(), 0.0, 0.0
    while time.perf_counter() < start + seconds:
        heavy_s -= time.thread_time()
        heavy()
        heavy_s += time.thread_time()
        light()
        naps_s -= time.perf_counter()
        time.sleep(0.003)
        naps_s += time.perf_counter()
    return heavy_s / (time.thread_time() - cpu_start), naps_s / (time.perf_counter() - start)


def forks(count):
    for _ in range(count):
        if not os.fork():
            planted_causes.spin(0.1)
            os._exit(0)
        os.wait()


def waits_for_a_sleeper():
    thread = threading.Thread(target=naps)
    thread.start()
    thread.join()


def beside_a_busy_thread():
    with planted_causes.threads(lambda: hashlib.pbkdf2_hmac("sha256", b"", b"", 50_000)):
        for _ in range(5):
            waits_for_a_sleeper()


def start_a_sleeper():
    thread = threading.Thread(target=sleeps_forever, daemon=True)
    thread.start()
