"""What a harness hands to the worker: one benchmark, ready to be called."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Protocol

    # The positional and the keyword arguments of one call.
    Arguments = tuple[tuple[Any, ...], dict[str, Any]]

    class Session(Protocol):
        """Lets a harness take perfx through its benchmarks, in the order that perfx has named them.

        For each benchmark the harness calls `begin`, sets the benchmark up, calls `measure` at most
        once, tears the benchmark down, and calls `end` with what became of it.
        """

        def begin(self) -> None:
            """Waits until perfx asks for the next benchmark."""

        def measure(self, case: Case) -> None:
            """Calls the case as perfx asks, and returns when perfx has enough.

            An exception in those calls goes to perfx, and is not raised here.
            """

        def end(self, problem: Problem | None) -> None:
            """Tells perfx what went wrong, if anything, before or after `measure`."""


WRONG_ARGUMENTS = ("unexpected keyword", "invalid keyword", "takes ", "missing ")


class Case:
    """A function, and how to call it.

    `make_arguments` takes the input's size n, which only a `--workload` uses. The worker copies any
    argument that calls change. `written` is the function whose file and line the result gives.

    `before_each` and `after_each` run untimed around every single call. `before_each` may return
    the arguments for that call, and `after_each` gets them.

    With `is_single_call`, a second call might do other work, so perfx makes one in each process.
    """

    def __init__(
        self,
        function: Any,
        make_arguments: Callable[[int], Arguments],
        written: Any,
        before_each: Callable[[], Arguments | None] | None = None,
        after_each: Callable[..., object] | None = None,
        is_single_call: bool = False,
    ) -> None:
        self.function = function
        self.make_arguments = make_arguments
        self.written = written
        self.before_each = before_each
        self.after_each = after_each
        self.is_single_call = is_single_call


class Problem:
    """Why a benchmark cannot be measured.

    `status` is "skipped" or "failed". It is "missing" for a failure that means that this version of
    the project lacks the benchmark, or a module, a name or a parameter that the benchmark uses.
    """

    def __init__(self, status: str, summary: str, traceback: str = "") -> None:
        self.status = status
        self.summary = summary
        self.traceback = traceback


def is_missing_api(error: BaseException) -> bool:
    """Returns whether the error is what code written for another version of a project raises."""
    if isinstance(error, TypeError):
        message = str(error)
        return "argument" in message and any(words in message for words in WRONG_ARGUMENTS)
    return isinstance(error, (ImportError, AttributeError, NameError))
