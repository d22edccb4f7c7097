"""Turns an exception in a suite's code into the problem that the result shows."""

from __future__ import annotations

import os

from perfx_worker.case import Problem, is_missing_api

OWN_FILE = "<perfx>"
# A traceback leaves out the frames of pytest and of the import system.
MACHINERY = tuple(f"{os.sep}{name}{os.sep}" for name in ("_pytest", "pluggy", "importlib"))
# These are the exceptions with which pytest, unittest and asv skip a benchmark.
SKIPS = ("Skipped", "XFailed", "SkipTest", "SkipNotImplemented")
# The message of a TypeError has one of these if a function does not take what it was given.
MAX_SUMMARY = 1_000
MAX_TRACEBACK = 16_000

NOT_FOUND = Problem("missing", "its file does not define it in this process")
NO_FILE = Problem("missing", "its file does not exist")


def problem_of(error: BaseException) -> Problem:
    if any(kind.__name__ in SKIPS for kind in type(error).__mro__):
        return Problem("skipped", str(error)[:MAX_SUMMARY] or "the suite skips it")
    if type(error).__name__ == "FixtureLookupError":
        return Problem("missing", f"there is no fixture {getattr(error, 'argname', '')!r}")
    import traceback

    described = traceback.TracebackException.from_exception(error)
    described.stack[:] = [frame for frame in described.stack if is_users(frame.filename)]
    message = str(error).strip().partition("\n")[0]
    if not message and described.stack:
        # A bare `assert` has no message, so its source serves as one.
        message = described.stack[-1].line or ""
    summary = f"{type(error).__name__}: {message}" if message else type(error).__name__
    text = "".join(described.format())
    status = "missing" if is_missing_api(error) else "failed"
    return Problem(status, summary[:MAX_SUMMARY], text[-MAX_TRACEBACK:])


def is_users(file: str) -> bool:
    is_own = file == OWN_FILE or file.startswith("<frozen importlib")
    return not is_own and not any(folder in file for folder in MACHINERY)
