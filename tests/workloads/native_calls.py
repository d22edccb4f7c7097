"""Calls into a native library, which it loads only when it is told to."""

import ctypes
import os
import time

library = None


def load(path):
    global library
    library = ctypes.CDLL(path)


def load_lazily(path):
    """Loads the library with lazy binding. ctypes itself would bind every symbol at once."""
    global library
    dlopen = ctypes.CDLL(None).dlopen
    dlopen.restype = ctypes.c_void_p
    library = ctypes.CDLL(None, handle=dlopen(path.encode(), os.RTLD_LAZY))


def repeat(name, times, argument=None):
    for index in range(times):
        getattr(library, name)(index if argument is None else argument)


def delegates():
    library.delegates(20_000)


def inner():
    time.sleep(0.001)


def outer():
    library.calls_back(ctypes.CFUNCTYPE(None)(inner))


def switch_inside(name):
    """Has two greenlets inside a native function at once. The first to enter ends first."""
    import greenlet

    hub = greenlet.getcurrent()
    callback = ctypes.CFUNCTYPE(None)(hub.switch)
    workers = [greenlet.greenlet(lambda: getattr(library, name)(callback)) for _ in range(2)]
    for worker in workers * 2:
        worker.switch()
    return [worker.dead for worker in workers]


def repeat_in_a_child(*arguments):
    child = os.fork()
    if not child:
        repeat(*arguments)
        os._exit(0)
    return os.waitpid(child, 0)[1]
