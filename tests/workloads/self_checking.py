"""A busy, threaded program that checks its own results, to show that perfx does it no harm.

It can also pose as another tool, hold the GIL, or install a seccomp filter.
"""

import contextvars
import ctypes
import functools
import itertools
import math
import operator
import os
import struct
import sys
import threading
import time

faults = []
rounds = {}


def square(number):
    if number % 5 == 0:
        raise ValueError(number)
    return number * number


def halves(number):
    yield number / 2
    yield number / 2


def compute():
    total = 0.0
    for number in range(50):
        try:
            total += math.sqrt(square(number))
        except ValueError as error:
            total += sum(halves(*error.args))
    return total == 1225


def sleep():
    start = time.monotonic()
    time.sleep(0.003)
    return time.monotonic() - start >= 0.003 and compute()


def echo():
    reader, writer = os.pipe()
    thread = threading.Thread(target=os.write, args=(writer, b"hello"))
    thread.start()
    heard = os.read(reader, 5)
    thread.join()
    os.close(reader), os.close(writer)
    return heard == b"hello"


def keep_doing(work):
    for rounds[work] in itertools.count():
        try:
            if not work():
                faults.append(work.__name__)
        except BaseException as error:
            faults.append(repr(error))


def start():
    for work in (compute, sleep, echo):
        threading.Thread(target=keep_doing, args=(work,), daemon=True).start()


def check():
    """Returns the faults so far, once every thread has shown that it is alive."""
    before = dict(rounds)
    while len(rounds) < 3 or any(rounds[work] == count for work, count in before.items()):
        compute()
    return faults


def spin():
    """Keeps the main thread running Python until there is more input."""
    import select

    # The test sends its next line only after this reply. An earlier line could be in Python's
    # buffer already, where select would miss it.
    print("null", flush=True)
    while not select.select([0], [], [], 0)[0]:
        compute()


def is_hooked():
    if sys.version_info >= (3, 12):
        return "perfx" in map(sys.monitoring.get_tool, range(6))
    return evaluator() != address_of("_PyEval_EvalFrameDefault")


def address_of(name):
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value


def api(name, *arguments):
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, *[ctypes.c_void_p] * len(arguments))
    return signature(address_of(name))(*arguments)


def evaluator():
    return api("_PyInterpreterState_GetEvalFrameFunc", api("PyInterpreterState_Get"))


def pose_as_another_tool():
    """Occupies the hooks that the helper needs. Returns a check that this tool still has them."""
    if sys.version_info >= (3, 12):
        seen = []
        for tool in (3, 4):
            sys.monitoring.use_tool_id(tool, "rival")
        sys.monitoring.register_callback(
            3, sys.monitoring.events.PY_START, lambda *_: seen.append(1)
        )
        sys.monitoring.set_local_events(3, square.__code__, sys.monitoring.events.PY_START)
        return lambda: square(1) == len(seen)
    import mmap

    page = mmap.mmap(-1, 4096, prot=7)
    page.write(b"\x48\xb8" + struct.pack("Q", evaluator()) + b"\xff\xe0")
    rival = ctypes.addressof(ctypes.c_char.from_buffer(page))
    api("_PyInterpreterState_SetEvalFrameFunc", api("PyInterpreterState_Get"), rival)
    return lambda: evaluator() == rival and not page.closed


def hold_the_gil(path):
    """Waits, without giving up the GIL, for a writer to open the pipe at `path`."""
    return ctypes.PyDLL(None).open(path.encode(), os.O_RDONLY) > 0


def free_while_holding_the_gil(module, path):
    """Waits as `hold_the_gil` does, then replaces `module.first` with no bytecode in between."""
    replace = functools.partial(setattr, module, "first", lambda: None)
    wait = functools.partial(ctypes.PyDLL(None).open, path.encode(), os.O_RDONLY)
    return len(list(map(operator.call, (wait, replace))))


def call_at_the_very_end(function):
    """Calls a function late in shutdown, from a context variable, which outlives the modules."""

    class Last:
        def __del__(self, function=function):
            function()

    contextvars.ContextVar("last").set(Last())


def install_seccomp_filter(call, action):
    """Installs a seccomp filter that answers one system call with `action`."""
    steps = [(0x20, 0, 0, 0), (0x15, 0, 1, call), (6, 0, 0, action), (6, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    return ctypes.CDLL(None).prctl(22, 2, program)
