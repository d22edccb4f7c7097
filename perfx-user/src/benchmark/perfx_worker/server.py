"""Answers perfx's requests. Each request and each reply is one line of JSON on a socket."""

from __future__ import annotations

import faulthandler
import json
import os
import sys

from perfx_worker.batch import OWN_FILE
from perfx_worker.case import Problem, is_missing_api
from perfx_worker.lookup import MissingModule, MissingName, Refusal
from perfx_worker.worker import Worker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perfx_worker.case import Case


def serve(descriptor: int, dump_signal: int, suite: Any) -> None:
    """Serves until perfx closes the socket. After a time-out, perfx sends `dump_signal`.

    `suite` is the module of that name, which perfx passes only to a worker that needs it.
    """
    os.set_inheritable(descriptor, False)
    # A test runner may redirect stderr, so the dumps go to a copy of it.
    stderr = os.dup(2)
    faulthandler.enable(stderr)
    faulthandler.register(dump_signal, stderr)
    sys.path.insert(0, os.getcwd())
    with open(descriptor, "rb") as requests, open(os.dup(descriptor), "wb") as replies:
        Server(requests, replies, suite).answer_until("")


class Server:
    """This is also the `Session` of a suite's harness, inside which it goes on answering."""

    def __init__(self, requests: Any, replies: Any, suite: Any) -> None:
        self._requests = requests
        self._replies = replies
        self._suite = suite
        self._worker = Worker()
        self._pid = os.getpid()
        # The request that has been read, and has had no reply yet.
        self._pending: dict[str, Any] | None = None

    def answer_until(self, last: str) -> None:
        """Answers requests until the socket closes, or until one is named `last`."""
        while (request := self._receive()) and request["do"] != last:
            parameters = {key: value for key, value in request.items() if key != "do"}
            if request["do"] == "run_suite":
                self._run_suite(**parameters)
            else:
                handler = self._suite if request["do"] == "discover" else self._worker
                self._answer(getattr(handler, request["do"]), **parameters)
        if last and not request:
            # perfx has given up on this worker, and the harness must not go on to other benchmarks.
            os._exit(0)

    def _run_suite(self, harness: str, paths: list[str], names: list[str], scratch: str) -> None:
        # The reply comes first, so that the workers of all sides load their suites together.
        self._send({"value": None})
        try:
            self._suite.run(harness, paths, names, scratch, self)
        except BaseException as error:
            if self._pending or self._receive():
                self._send(describe_error(error))
            sys.exit(1)

    def begin(self) -> None:
        self.answer_until("open")

    def measure(self, case: Case) -> None:
        assert self._pending is not None
        self._answer(self._worker.open, case=case, unrepeatable=self._pending["unrepeatable"])
        self.answer_until("close")
        self._worker.close()

    def end(self, problem: Problem | None) -> None:
        if problem is None and self._pending and self._pending["do"] == "open":
            problem = Problem("skipped", "it ended without running a benchmark")
        self._send({"problem": vars(problem)} if problem else {"value": None})

    def _answer(self, handle: Callable[..., Any], **parameters: Any) -> None:
        try:
            reply = {"value": handle(**parameters)}
        except BaseException as error:
            reply = describe_error(error)
        self._send(reply)

    def _receive(self) -> dict[str, Any] | None:
        line = self._requests.readline()
        self._pending = json.loads(line) if line else None
        return self._pending

    def _send(self, reply: dict[str, Any]) -> None:
        if os.getpid() != self._pid:
            # The user's code has forked, and only the parent may reply.
            os._exit(0)
        self._pending = None
        self._replies.write(json.dumps(reply, ensure_ascii=False).encode(errors="replace") + b"\n")
        self._replies.flush()


def failure_kind(error: BaseException) -> str:
    """Returns the `FailureKind` of an error, as ../worker/protocol.rs defines it."""
    if isinstance(error, (MissingModule, ModuleNotFoundError)):
        return "missing_module"
    if isinstance(error, (RecursionError, MemoryError, OverflowError)):
        return "too_large"
    if isinstance(error, MissingName) or is_missing_api(error):
        return "missing_api"
    return "other"


def describe_error(error: BaseException) -> dict[str, Any]:
    """Returns the reply to a request that has failed. The traceback starts in the user's code."""
    if isinstance(error, Refusal):
        cause, fix = error.args
        return {"refusal": {"cause": cause, "fix": fix, "kind": failure_kind(error)}}
    import traceback

    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename == OWN_FILE:
        frames = frames.tb_next
    exception = {
        "summary": traceback.format_exception_only(type(error), error)[-1].strip()[:1000],
        "traceback": "".join(traceback.format_exception(type(error), error, frames))[-16_000:],
        "kind": failure_kind(error),
    }
    return {"exception": exception}
