"""Calls into a native library that it loads late."""

import ctypes
import os
import time

library = None


def load(path):
    global library
    library = ctypes.CDLL(path)


def repeat(name, times, argument=None):
    for index in range(times):
        getattr(library, name)(index if argument is None else argument)


def delegates():
    library.delegates(20_000)


def inner():
    time.sleep(0.001)


def outer():
    library.calls_back(ctypes.CFUNCTYPE(None)(inner))


def repeat_in_a_child(*arguments):
    child = os.fork()
    if not child:
        repeat(*arguments)
        os._exit(0)
    return os.waitpid(child, 0)[1]
