"""Makes more functions, calls, threads and processes than perfx has room for."""

import os
import sys
import threading
import types


def module(name, source):
    made = sys.modules[name] = types.ModuleType(name)
    made.__file__ = f"/srv/{name}.py"
    exec(compile(source, made.__file__, "exec"), vars(made))
    return made


def chain(length):
    steps = "".join(f"def f{n}(): f{n + 1}()\n" for n in range(1, length))
    module("chain", f"{steps}def f{length}(): pass")


def wide(count):
    module("wide", "".join(f"def f{n}(): pass\n" for n in range(count)))


def call_wide():
    for name, function in vars(sys.modules["wide"]).items():
        if name.startswith("f"):
            function()


def share_huge_objects():
    """Makes objects that share one name or line table. Copying each would take gigabytes."""
    names = module("names", "def outer(): pass").outer
    name = "\U00020000" * 4096
    inner = names.__code__.replace(co_name=name, co_filename=name)
    names.__code__ = names.__code__.replace(co_consts=(inner,) * 65_536)

    tables = module("tables", "def outer(): pass").outer
    # Each byte of this table is an entry that advances by one line.
    long = tables.__code__.replace(co_linetable=b"\xd8" * 200_000)
    copies = tuple(long.replace(co_name=f"f{n}") for n in range(1_000))
    tables.__code__ = tables.__code__.replace(co_consts=copies)


def waiting():
    yield


def in_flight(count):
    generators = [waiting() for _ in range(count)]
    for _ in range(2):
        for generator in generators:
            next(generator, None)


def work():
    pass


def threads(count):
    worked, leave = threading.Semaphore(0), threading.Event()

    def run():
        work()
        worked.release()
        leave.wait()

    threading.stack_size(64 << 10)
    for _ in range(count):
        threading.Thread(target=run, daemon=True).start()
        worked.acquire()


def processes(count):
    """Forks processes that each call `work`, and then live until this one ends."""
    (worked, tell), (leave, hold) = os.pipe(), os.pipe()
    for _ in range(count):
        if os.fork() == 0:
            os.close(hold)
            work()
            os.write(tell, b".")
            os.read(leave, 1)
            os._exit(0)
        os.read(worked, 1)
