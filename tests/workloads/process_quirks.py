"""Unusual things that a production process may do: sandbox itself, run a debugger, and more."""

import _thread
import ctypes
import functools
import io
import mmap
import operator
import os
import resource
import struct
import threading

KILL, ALLOW = 0x8000_0000, 0x7FFF_0000
libc = ctypes.CDLL(None)
kept = []


def allow_only(calls):
    """Installs a seccomp filter, on this thread, that kills the process on calls not in `calls`."""
    checks = [(0x15, len(calls) - index, 0, call) for index, call in enumerate(calls)]
    steps = [(0x20, 0, 0, 0), *checks, (6, 0, 0, KILL), (6, 0, 0, ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    return libc.prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code)))


def confine_a_thread(calls):
    confined, (reader, _) = threading.Event(), os.pipe()

    def work():
        allow_only(calls)
        confined.set()
        os.read(reader, 1)

    threading.Thread(target=work, daemon=True).start()
    confined.wait()


def loaded(*starts):
    with open("/proc/self/maps") as maps:
        paths = {line.split()[-1] for line in maps}
    return [path for path in paths if os.path.basename(path).startswith(starts)]


def map_again(protection):
    """Maps the whole files of the interpreter and the C library again, as a symbolizer does."""
    for path in loaded("python", "libpython", "libc.so"):
        with open(path, "rb") as file:
            kept.append(mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, protection))
    return len(kept)


def load_apart(library):
    """Loads a library in a namespace of its own, where it gets a second C library."""
    libc.dlmopen.restype = ctypes.c_void_p
    assert libc.dlmopen(ctypes.c_long(-1), library.encode(), os.RTLD_NOW)
    with open("/proc/self/maps") as maps:
        return sum("libc.so" in line and "r-x" in line for line in maps)


def use_up(limit):
    kind = getattr(resource, limit)
    resource.setrlimit(kind, (3 if limit == "RLIMIT_NOFILE" else 1, resource.getrlimit(kind)[1]))


def end_the_main_thread():
    """Ends the main thread and serves from another, as a program that embeds Python may."""
    import __main__

    threading.Thread(target=__main__.serve).start()
    libc.syscall(60, 0)


def under_pdb(function, times):
    """Steps into each call and out again. Returns the number of stops at its end."""
    import pdb

    output = io.StringIO()
    commands = io.StringIO("step\nstep\nreturn\ncontinue\n" * times)
    debugger = pdb.Pdb(stdin=commands, stdout=output, nosigint=True, readrc=False)
    for _ in range(times):
        debugger.runcall(lambda: function())
    return output.getvalue().count("--Return--")


def start_coverage():
    import coverage

    kept.append(coverage.Coverage(data_file=None, include="*/service.py"))
    kept[-1].start()


def covered_lines(module):
    kept[-1].stop()
    return sorted(kept[-1].get_data().lines(module.__file__))


def fork_with_pid(pid, work):
    """Forks a child with a chosen pid, and returns a function that makes it work and waits for it.

    Use this only in a pid namespace of the test's own.
    """
    reader, writer = os.pipe()
    with open("/proc/sys/kernel/ns_last_pid", "w") as file:
        file.write(str(pid - 1))
    child = os.fork()
    if not child:
        os.read(reader, 1)
        work()
        os._exit(0)
    assert child == pid
    return lambda: (os.write(writer, b"."), os.waitpid(child, 0))[1][1]


def on_a_stack_of(size, function, *arguments):
    returned = []
    threading.stack_size(size)
    thread = threading.Thread(target=lambda: returned.append(function(*arguments)))
    thread.start()
    thread.join()
    return returned[0]


def fire_a_start_with_no_frame(code):
    """Fires a start event from a thread with no Python frame, as an extension's thread may."""
    fire = ctypes.pythonapi._PyMonitoring_FirePyStartEvent
    to_both_spare_tools = ctypes.create_string_buffer(bytes([1 << 3 | 1 << 4, 0]))
    is_done = _thread.allocate_lock()
    is_done.acquire()
    start = functools.partial(fire, to_both_spare_tools, ctypes.py_object(code), 0)
    _thread.start_new_thread(list, (map(operator.call, [start, is_done.release]),))
    return is_done.acquire()


def fire_events_for(code):
    """Fires a start and a return event for any object, as an extension may for its own code."""
    api, code = ctypes.pythonapi, ctypes.py_object(code)
    to_both_spare_tools = ctypes.create_string_buffer(bytes([1 << 3 | 1 << 4, 0]))
    started = api._PyMonitoring_FirePyStartEvent(to_both_spare_tools, code, 0)
    return started, api._PyMonitoring_FirePyReturnEvent(to_both_spare_tools, code, 0, code)
