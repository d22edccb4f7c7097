"""Loads the worker's modules from the command line, and starts answering perfx's requests.

This file runs as `__main__`. Its arguments are the socket's descriptor, the signal that asks for a
stack dump, and then the name and the source of each module. A module comes after those it imports.
"""

from __future__ import annotations

import sys

PACKAGE = "perfx_worker"


def load_modules(names: list[str], sources: list[str]) -> None:
    for index, name in enumerate(names):
        module = sys.modules[f"{PACKAGE}.{name}"] = type(sys)(f"{PACKAGE}.{name}")
        # Tracebacks and profiles leave out the frames that have this file name.
        exec(compile(sources[index], "<perfx>", "exec"), vars(module))


def hide_modules(names: list[str]) -> None:
    """Takes the worker's modules out of `sys.modules`, so that the user's code cannot see them."""
    for name in names:
        del sys.modules[f"{PACKAGE}.{name}"]


if __name__ == "__main__":
    # A file in the current folder must not shadow a standard module that the worker imports.
    sys.path[:] = [folder for folder in sys.path if folder]
    load_modules(sys.argv[3::2], sys.argv[4::2])

    # perfx traces these two as `__main__.run_batch` and `__main__.await_batch`.
    from perfx_worker.batch import await_batch, run_batch  # noqa: F401
    from perfx_worker.server import serve

    suite = sys.modules.get(f"{PACKAGE}.suite")
    hide_modules(sys.argv[3::2])
    serve(descriptor=int(sys.argv[1]), dump_signal=int(sys.argv[2]), suite=suite)
