"""The support code of the random programs: their log, and ways to call, keep and drop things.

Nothing in this module is traced.
"""

import _thread
import asyncio
import functools
import gc
import os
import sys
import time
import types
import warnings
import weakref
from datetime import datetime, timezone

# Each call first appends [function, raised, kept], where `kept` means that its frame outlives it.
# The append is inline, since a Python call would overwrite what earlier frames left in memory.
log = []
kept = []
errors = []
threads = []

# A loop with this many iterations is hot enough to be specialised, or compiled by the JIT.
HOT = 4300 if os.environ.get("PYTHON_JIT") == "1" else 60


class Boom(Exception):
    pass


class Thrown(Exception):
    pass


class Holder:
    def __init__(self, n):
        self.n = n


@types.coroutine
def pause():
    yield


def leave_in_a_cycle(thing):
    """Puts an object in a reference cycle, so that only the garbage collector can free it."""
    cycle = [thing]
    cycle.append(cycle)


def at_depth(depth, function, n):
    return at_depth(depth - 1, function, n) if depth else function(n)


def under_generators(depth, function, n):
    if depth:
        yield from under_generators(depth - 1, function, n)
    else:
        yield function(n)


def throw(stepper, waiting):
    """Throws an exception into a generator or a coroutine.

    `waiting` is what `stepper` last yielded. That is the `log` entry of its call if it has no
    handler to record its own failure, and this function then marks the entry as raised.
    """
    if waiting:
        waiting[1] = True
    try:
        stepper.throw(Thrown())
    except (Thrown, StopIteration):
        pass


def step(stepper):
    try:
        return stepper.send(None)
    except StopIteration:
        return None


def exhaust(stepper):
    try:
        while True:
            stepper.send(None)
    except StopIteration:
        pass


def raise_again():
    try:
        error = errors.pop()
    except IndexError:
        return
    raise error


def spawn(function, *arguments):
    """Runs a function as a new thread's only frame. The thread drops `body` when it is done."""
    body = functools.partial(function, *arguments)
    thread = weakref.ref(body)
    threads.append(thread)
    _thread.start_new_thread(body, ())
    # A destructor that ran during this call may have kept this frame, and `body` with it.
    del body
    return thread


def join(*some):
    while any(thread() for thread in some):
        time.sleep(1e-4)


def run_tasks(turns, *coroutines):
    """Runs coroutines as tasks, and cancels those that are not done after `turns` of the loop."""

    async def main():
        # asyncio's hooks would free an async generator without closing it, once the loop is closed.
        sys.set_asyncgen_hooks(None, None)
        tasks = [asyncio.ensure_future(coroutine) for coroutine in coroutines]
        for _ in range(turns):
            await asyncio.sleep(0)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    loop = asyncio.new_event_loop()
    try:
        loop.run_until_complete(main())
    finally:
        loop.close()


def clean_up():
    """Ends a program's leftover threads and objects. Destructors can make more, so it repeats."""
    while True:
        calls, had_threads = len(log), bool(threads)
        while threads:
            join(threads.pop())
        while _thread._count():
            time.sleep(1e-4)
        kept.clear()
        errors.clear()
        if not (gc.collect() or had_threads or threads or kept or errors or len(log) > calls):
            return


def load(source):
    """Runs the source as the module `program`."""
    warnings.simplefilter("ignore")
    sys.unraisablehook = id
    module = sys.modules["program"] = types.ModuleType("program")
    exec(compile(source, "program.py", "exec"), vars(module))
    # Freezing the existing objects keeps the programs' garbage collections short.
    gc.collect()
    gc.freeze()


def run(seed):
    """Runs one program.

    Returns when it began, and for each function how many calls returned, raised or had their frame
    kept.
    """
    module = sys.modules["program"]
    module.seed = seed
    # The test assigns calls to programs by the time of day, which perfx gives to within
    # microseconds. These sleeps keep the programs apart.
    time.sleep(2e-4)
    began = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    time.sleep(2e-4)
    usual = gc.get_threshold(), sys.getswitchinterval()
    module.main(0)
    clean_up()
    gc.set_threshold(*usual[0])
    sys.setswitchinterval(usual[1])
    counts = {}
    for function, raised, is_kept in log:
        count = counts.setdefault(function, {"returned": 0, "raised": 0, "kept": 0})
        count["raised" if raised else "returned"] += 1
        count["kept"] += is_kept and not raised
    log.clear()
    return {"seed": seed, "began": began, "counts": counts}
