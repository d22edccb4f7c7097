"""Calls into a native library that it loads late."""

import ctypes
import os
import time

library = None


def load(path):
    global library
    library = ctypes.CDLL(path)


def load_lazily(path):
    """ctypes itself has every symbol bound at once."""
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
    """Two greenlets are inside the function at once, and the first to enter is the first to end."""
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
