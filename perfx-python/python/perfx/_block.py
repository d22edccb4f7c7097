"""The context manager that measures a block."""

from __future__ import annotations

import sys

from perfx._config import is_disabled
from perfx._native import Block
from perfx._sites import Options, check_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perfx._results import PerformanceResult
    from perfx._sites import Switch

# These are the flags of the code of a coroutine and of an async generator.
ASYNC_CODE = 0x80 | 0x200


class LoopTurn:
    """Notices when an event loop goes on to its next callbacks, as it does when a task waits."""

    _latest: LoopTurn | None = None

    def __init__(self, loop: Any) -> None:
        self.loop = loop
        self.has_ended = False
        loop.call_soon(self._end)

    def _end(self) -> None:
        self.has_ended = True
        self.loop = None

    @classmethod
    def current(cls) -> LoopTurn | None:
        """All blocks in one turn share this object, so that they cannot fill the loop's queue."""
        get_loop = getattr(sys.modules.get("asyncio"), "_get_running_loop", None)
        loop = get_loop() if get_loop else None
        if loop is None:
            return None
        turn = cls._latest
        if turn is None or turn.loop is not loop:
            turn = cls._latest = cls(loop)
        return turn


class performance_block(Block):
    """Measures the body of a `with` statement. Afterwards, `result` has the figures."""

    def __new__(
        cls,
        name: str,
        *,
        cpu: Switch = None,
        memory: Switch = None,
        gpu: Switch = None,
        accelerator: Switch = None,
        repeatable: bool = True,
    ) -> performance_block:
        check_name(name)
        options = Options(cpu=cpu, memory=memory, gpu=gpu, accelerator=accelerator)
        frame = sys._getframe(1)
        if frame.f_globals.get("__name__") == "perfx._profiler":
            frame = sys._getframe(2)
        site = None
        if not is_disabled():
            site = options.site(name, "block", frame.f_code.co_filename, frame.f_lineno or 0)
        is_in_coroutine = bool(frame.f_code.co_flags & ASYNC_CODE)
        return super().__new__(cls, site, is_in_coroutine, LoopTurn.current)

    async def __aenter__(self) -> performance_block:
        return self.__enter__()

    async def __aexit__(self, kind: object, exception: object, traceback: object) -> None:
        self.__exit__(kind, exception, traceback)

    @property
    def result(self) -> PerformanceResult | None:
        """The result of the block's latest run, or None if none has been measured."""
        from perfx._results import make_result

        return self._result(make_result)
