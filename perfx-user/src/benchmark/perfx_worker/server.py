"""Answers perfx's requests. Each request and each reply is one line of JSON on a socket."""

from __future__ import annotations

import faulthandler
import json
import os

from perfx_worker.batch import OWN_FILE
from perfx_worker.lookup import MissingModule, Refusal
from perfx_worker.worker import Worker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def serve(descriptor: int, dump_signal: int) -> None:
    """Serves until perfx closes the socket. After a time-out, perfx sends `dump_signal`."""
    os.set_inheritable(descriptor, False)
    faulthandler.enable()
    faulthandler.register(dump_signal)
    worker = Worker()
    pid = os.getpid()
    with open(descriptor, "rb") as requests, open(os.dup(descriptor), "wb") as replies:
        for line in requests:
            request = json.loads(line)
            try:
                reply = {"value": getattr(worker, request.pop("do"))(**request)}
            except BaseException as error:
                reply = describe_error(error)
            if os.getpid() != pid:
                # The user's code has forked, and only the parent may reply.
                os._exit(0)
            replies.write(json.dumps(reply, ensure_ascii=False).encode(errors="replace") + b"\n")
            replies.flush()


def describe_error(error: BaseException) -> dict[str, Any]:
    """Returns the reply to a request that has failed. The traceback starts in the user's code."""
    if isinstance(error, Refusal):
        cause, fix = error.args
        is_missing = isinstance(error, MissingModule)
        return {"refusal": {"cause": cause, "fix": fix, "is_missing": is_missing}}
    import traceback

    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename == OWN_FILE:
        frames = frames.tb_next
    exception = {
        "summary": traceback.format_exception_only(type(error), error)[-1].strip()[:1000],
        "traceback": "".join(traceback.format_exception(type(error), error, frames))[-16_000:],
        "is_missing": isinstance(error, ModuleNotFoundError),
        "is_too_large": isinstance(error, (RecursionError, MemoryError, OverflowError)),
    }
    return {"exception": exception}
