"""What the random programs call on: their log, and untraced ways to call, keep and drop things."""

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

# Each call appends [function, raised, kept] as its first act. That takes no Python call, which
# would overwrite the remains of earlier frames.
log = []
kept = []
errors = []
threads = []

# Enough turns for the JIT to compile a loop.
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


def litter(thing):
    """Leaves it to the garbage collector."""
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
    """`waiting` is what it yielded: its entry in the log, if it has no handler to mark that."""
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
    """Runs it as a thread's only frame. The thread drops `body` when it is done."""
    body = functools.partial(function, *arguments)
    thread = weakref.ref(body)
    threads.append(thread)
    _thread.start_new_thread(body, ())
    # A destructor that ran in here may have kept this frame.
    del body
    return thread


def join(*some):
    while any(thread() for thread in some):
        time.sleep(1e-4)


def run_tasks(turns, *coroutines):
    """Cancels those that are not done after some turns of an event loop."""

    async def main():
        # These would free an async generator without closing it, once the loop is closed.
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


def settle():
    """Ends all that a program left behind, which may leave more."""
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
    """Makes it the module `program`."""
    warnings.simplefilter("ignore")
    sys.unraisablehook = id
    module = sys.modules["program"] = types.ModuleType("program")
    exec(compile(source, "program.py", "exec"), vars(module))
    # Keeps the programs' collections short.
    gc.collect()
    gc.freeze()


def run(seed):
    """When the program began, and for each function how many calls returned, raised, were kept."""
    module = sys.modules["program"]
    module.seed = seed
    # Calls are told apart by the time of day, which perfx gives to within microseconds.
    time.sleep(2e-4)
    began = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    time.sleep(2e-4)
    usual = gc.get_threshold(), sys.getswitchinterval()
    module.main(0)
    settle()
    gc.set_threshold(*usual[0])
    sys.setswitchinterval(usual[1])
    counts = {}
    for function, raised, is_kept in log:
        count = counts.setdefault(function, {"returned": 0, "raised": 0, "kept": 0})
        count["raised" if raised else "returned"] += 1
        count["kept"] += is_kept and not raised
    log.clear()
    return {"seed": seed, "began": began, "counts": counts}
