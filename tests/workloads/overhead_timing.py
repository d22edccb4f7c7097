"""The work that `cargo xtask bench` times. Most of these functions return one figure."""

import os
import socket
import statistics
import sys
import tempfile
import threading
import time
from contextlib import contextmanager

import service

SOURCE = "def f(a, b):\n    return [x * a + b for x in range(a) if x % 2]\n" * 10
profilers = []


def empty():
    pass


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def median_ns(work, batches):
    times = []
    for _ in range(batches):
        start = time.perf_counter_ns()
        work()
        times.append(time.perf_counter_ns() - start)
    return statistics.median(times)


def pure_python_ns():
    return median_ns(lambda: fibonacci(20), 3)


def empty_call_ns(calls):
    return median_ns(lambda: service.repeat(empty, calls), 15) / calls


def burst_ns(calls):
    """Returns the mean time of a plain call of an empty function, with its share of the loop."""
    start = time.perf_counter_ns()
    for _ in range(calls):
        empty()
    return (time.perf_counter_ns() - start) / calls


def paced_calls(calls, per_second):
    """Calls an empty function at a steady rate if it can, and returns the rate that it achieved."""
    batch = 1_000
    start = time.perf_counter()
    for made in range(0, calls, batch):
        while time.perf_counter() < start + made / per_second:
            pass
        burst_ns(min(batch, calls - made))
    return calls / (time.perf_counter() - start)


def program_ns():
    """Times library code that consists mostly of calls to small Python functions."""
    import ast
    import copy
    import pprint

    tree = ast.parse(SOURCE)
    data = {key: [{"id": index, "tags": ("a", "b")} for index in range(5)] for key in "abcdef"}
    return median_ns(lambda: (ast.unparse(tree), copy.deepcopy(data), pprint.pformat(data)), 3)


async def empty_coroutine():
    pass


def coroutine_ns(calls):
    async def repeat():
        for _ in range(calls):
            await empty_coroutine()

    return median_ns(lambda: list(repeat().__await__()), 15) / calls


def native_ns(calls):
    return median_ns(lambda: service.repeat(os.getppid, calls), 15) / calls


def hot_calls(seconds):
    """Returns how many calls of an empty function fit in `seconds`."""
    end, calls = time.perf_counter() + seconds, 0
    while time.perf_counter() < end:
        service.repeat(empty, 100)
        calls += 100
    return calls


def grow(threads):
    """Gives this process the modules and threads of a real service."""
    for name in "asyncio decimal email.message http.server logging sqlite3 ssl unittest".split():
        __import__(name)
    for _ in range(threads):
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    return threads


def import_modules(total):
    """Imports generated modules from real files, until the process has `total` modules."""
    with tempfile.TemporaryDirectory() as folder:
        names = [f"generated_{number}" for number in range(total - len(sys.modules))]
        for name in names:
            with open(f"{folder}/{name}.py", "w") as file:
                file.write("".join(f"def f{n}(x):\n    return x + {n}\n" for n in range(20)))
        sys.path.append(folder)
        for name in names:
            __import__(name)
    return len(sys.modules)


def profile(on):
    import cProfile

    if on:
        profilers.append(cProfile.Profile())
        profilers[0].enable()
    else:
        profilers.pop().disable()


def monitor_with_empty_callbacks(folder):
    """Has `empty` report its starts and returns to the module of empty_callback.c in `folder`."""
    sys.path.append(folder)
    from empty_callback import do_nothing

    monitoring = sys.monitoring
    tool, events = monitoring.PROFILER_ID, monitoring.events
    monitoring.use_tool_id(tool, "empty callbacks")
    monitoring.register_callback(tool, events.PY_START, do_nothing)
    monitoring.register_callback(tool, events.PY_RETURN, do_nothing)
    monitoring.set_local_events(tool, empty.__code__, events.PY_START | events.PY_RETURN)


def at_depth(depth, work):
    return at_depth(depth - 1, work) if depth else work()


def wall_per_running_time(depth):
    """Returns how much time passes for each unit of time in which this thread runs.

    It watches the clock for jumps, so the machine's changing speed does not affect the result.
    """

    def window():
        start = last = time.perf_counter_ns()
        lost = 0
        while last < start + 50_000_000:
            now = time.perf_counter_ns()
            lost += now - last if now - last > 1_000 else 0
            last = now
        return (last - start) / (last - start - lost)

    return at_depth(depth, lambda: statistics.median(window() for _ in range(9)))


@contextmanager
def echo(over_tcp=False):
    """Yields a function that makes one round trip to a child on this CPU: two context switches."""
    allowed = os.sched_getaffinity(0)
    if over_tcp:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            send = socket.create_connection(listener.getsockname()).detach()
            there = listener.accept()[0].detach()
        receive, back = os.dup(send), os.dup(there)
    else:
        (there, send), (receive, back) = os.pipe(), os.pipe()
    os.sched_setaffinity(0, {max(allowed)})
    child = os.fork()
    if not child:
        while os.read(there, 1) == b"x":
            os.write(back, b"x")
        os._exit(0)
    yield lambda: (os.write(send, b"x"), os.read(receive, 1))
    os.write(send, b"q")
    os.waitpid(child, 0)
    os.sched_setaffinity(0, allowed)
    for descriptor in (there, send, receive, back):
        os.close(descriptor)


def switching_ratio():
    """Returns the time of round trips, divided by that of the same system calls with no switch."""
    reader, writer = os.pipe()

    def alone():
        return os.write(writer, b"x"), os.read(reader, 1)

    def time_of(work):
        return median_ns(lambda: service.repeat(work, 50), 1)

    with echo() as round_trip:
        ratio = statistics.median(time_of(round_trip) / time_of(alone) for _ in range(200))
    os.close(reader)
    os.close(writer)
    return ratio


def waits_inside(depth, over_tcp=False):
    with echo(over_tcp) as round_trip:
        return (
            at_depth(depth - 5, lambda: median_ns(lambda: service.repeat(round_trip, 50), 40)) / 50
        )


def switching_ratio_under_empty_programs():
    """Measures the kernel's own cost for perfx's two tracepoints, with empty programs."""
    import ctypes
    import struct

    def bpf(command, layout, *fields):
        attributes = struct.pack(layout, *fields)
        descriptor = ctypes.CDLL(None).syscall(321, command, attributes, len(attributes))
        assert descriptor >= 0
        return descriptor

    instructions = struct.pack("<QQ", 0xB7, 0x95)
    texts = (instructions, b"GPL", b"sched_switch", b"sched_waking")
    buffers = [ctypes.create_string_buffer(text) for text in texts]
    code, licence, *tracepoints = map(ctypes.addressof, buffers)
    load, attach, raw_tracepoint = 5, 17, 17
    program = bpf(load, "<IIQQ", raw_tracepoint, 2, code, licence)
    links = [bpf(attach, "<QI", name, program) for name in tracepoints]
    ratio = switching_ratio()
    for descriptor in (*links, program):
        os.close(descriptor)
    return ratio
