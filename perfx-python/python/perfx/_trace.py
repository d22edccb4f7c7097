"""Runs `perfx trace` on this process, for the length of a block."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from typing import Literal

from perfx import _native
from perfx._call_tree import CallTree
from perfx._functions import name_of

DISTRIBUTION = "perfx-tracer"
FIXED_OPTIONS = "--engine hook --handshake --no-save --format json"
# The shell waits for a line before it runs the tracer, which by then has the right to attach.
WHEN_ALLOWED = ["/bin/sh", "-c", 'read -r _ && exec "$@"', "sh"]
STOP_TIMEOUT_SECONDS = 60


class TraceError(RuntimeError):
    """The trace could not be made. The message has the cause and the fix."""


@dataclass
class Finding:
    code: str
    summary: str


def find_command() -> str:
    """Prefers the command of the same wheel, whose environment may not be on the PATH."""
    try:
        files = metadata.distribution(DISTRIBUTION).files or []
    except metadata.PackageNotFoundError:
        files = []
    installed = [str(file.locate()) for file in files if file.name == "perfx"]
    # `pip install --target` moves the command beside the package, and records another place.
    beside = os.path.join(os.path.dirname(os.path.dirname(__file__)), "bin", "perfx")
    for candidate in [*installed, beside, "perfx"]:
        if found := shutil.which(candidate):
            return found
    raise TraceError(f"the perfx command is missing. Install {DISTRIBUTION} again")


class trace(CallTree):
    """Traces the functions that the selectors name, such as "shop.*", during a `with` statement."""

    def __init__(
        self,
        selector: str | Callable[..., object],
        /,
        *more_selectors: str | Callable[..., object],
        callees: Literal["auto", "all", "none"] = "auto",
        max_overhead: float | None = None,
    ) -> None:
        selectors = (name_of(one) if callable(one) else one for one in (selector, *more_selectors))
        self._options = [
            *(f"--func={one}" for one in selectors),
            f"--callees={callees}",
            f"--max-overhead={'off' if max_overhead is None else max_overhead}",
            *FIXED_OPTIONS.split(),
        ]
        self._json: str | None = None

    def __enter__(self) -> trace:
        self._pid = os.getpid()
        command = [find_command(), "trace", f"--pid={self._pid}", *self._options]
        self._messages = tempfile.TemporaryFile()
        # In a session of its own, the tracer does not get the terminal's Ctrl-C.
        self._tracer = subprocess.Popen(
            [*WHEN_ALLOWED, *command],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._messages,
            env={**os.environ, "NO_COLOR": "1"},
            start_new_session=True,
        )
        assert self._tracer.stdin and self._tracer.stdout
        try:
            _native.set_ptracer(self._tracer.pid)
            self._tracer.stdin.write(b"\n")
            handshake = self._tracer.stdout.readline()
        except BaseException:
            self._stop()
            raise
        if handshake != b'"Armed"\n':
            self._tracer.wait()
            raise TraceError(self._stop()[1])
        return self

    def __exit__(self, kind: object, exception: object, traceback: object) -> None:
        if os.getpid() != self._pid:
            return
        output, messages = self._stop()
        try:
            self._json = json.dumps({**json.loads(output), "ended_by": "program"})
        except ValueError:
            # The block's own exception matters more.
            if exception is None:
                raise TraceError(messages) from None

    def _stop(self) -> tuple[bytes, str]:
        """Ends the tracer. Returns the rest of its output, and what it has said on stderr."""
        try:
            self._tracer.terminate()
            output, _ = self._tracer.communicate(timeout=STOP_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            self._tracer.kill()
            output, _ = self._tracer.communicate()
        finally:
            _native.set_ptracer(0)
        with self._messages:
            self._messages.seek(0)
            messages = self._messages.read().decode(errors="replace").strip()
        return output, messages or f"the tracer has ended with status {self._tracer.returncode}"

    @property
    def findings(self) -> list[Finding]:
        """What is wrong, with the most important first."""
        return [Finding(one["code"], one["summary"]) for one in self.data.get("findings", [])]

    @property
    def warnings(self) -> list[str]:
        return list(self.data["warnings"])

    def _report(self) -> str:
        if self._json is None:
            raise TraceError("the trace has no result. Read it after the `with` statement")
        return self._json
