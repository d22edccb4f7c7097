"""Makes the function's arguments from `--setup`, `--args` and `--workload`."""

from __future__ import annotations

from perfx_worker.frameworks import device_waits
from perfx_worker.lookup import Refusal, find

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable


class Inputs:
    """Makes the arguments for each input size n, and keeps those that calls can share."""

    def __init__(self, make: Callable[[int], tuple[Any, ...]]) -> None:
        self.make = make
        self.shared: dict[int, tuple[Any, ...]] = {}

    def for_batch(self, n: int, calls: int, is_fresh: bool) -> tuple[tuple[Any, ...], Any]:
        """Returns the `arguments` and the `calls` that `BatchRunner.run` takes."""
        if is_fresh:
            self.shared.pop(n, None)
            for_each_call = self._make_many(n, calls)
            return for_each_call[0], for_each_call
        if n not in self.shared:
            self.shared[n] = self._make_many(n, 1)[0]
        return self.shared[n], calls

    def _make_many(self, n: int, count: int) -> list[tuple[Any, ...]]:
        made = [self.make(n) for _ in range(count)]
        # A device may still be computing the arguments, and that work must not be timed as part of
        # the function.
        for wait in device_waits():
            wait(None)
        return made


def run_setup(setup: str, names: dict[str, Any]) -> None:
    run_option("--setup", lambda: exec(compile(setup, "<setup>", "exec"), names))


def inputs_from_args(text: str, names: dict[str, Any]) -> Inputs:
    code = run_option("--args", lambda: compile(text.strip(), "<args>", "eval"))

    def make(_: int) -> tuple[Any, ...]:
        value = run_option("--args", lambda: eval(code, names))
        return value if isinstance(value, tuple) else (value,)

    return Inputs(make)


def inputs_from_workload(text: str, names: dict[str, Any], function: Any) -> Inputs:
    workload = run_option("--workload", lambda: compile_workload(text.strip(), names))

    def make(n: int) -> tuple[Any, ...]:
        return as_arguments(run_option("--workload", lambda: workload(n)), n, function)

    return Inputs(make)


def run_option(option: str, work: Callable[[], Any]) -> Any:
    """Runs code that the user gave with `option`, and blames any exception on that option."""
    try:
        return work()
    except Refusal:
        raise
    except Exception as error:
        fix = "fix it; it has the module's names, and those that --setup makes"
        raise Refusal(f"{option} failed: {type(error).__name__}: {error}", fix) from None


def compile_workload(text: str, names: dict[str, Any]) -> Any:
    """Returns a function of n. The text is a function's name, a lambda or an expression in n."""
    parts = text.replace(":", ".", 1).split(".")
    if parts[0] not in ("n", "lambda") and all(part.isidentifier() for part in parts):
        is_in_scope = ":" not in text and (len(parts) == 1 or parts[0] in names)
        return eval(text, names) if is_in_scope else find(text)[1]
    # A syntax error should be about the user's text, and not about the lambda around it.
    compile(text, "<workload>", "eval")
    source = text if text.startswith(("lambda ", "lambda:")) else f"lambda n: ({text}\n)"
    return eval(compile(source, "<workload>", "eval"), names)


def as_arguments(value: Any, n: int, function: Any) -> tuple[Any, ...]:
    """Turns what a workload has returned into the arguments of `function`.

    A tuple is unpacked unless it looks like data: it has n items, or does not fit the signature.
    """
    import inspect

    def takes(count: int) -> bool:
        try:
            inspect.signature(function).bind(*range(count))
        except (TypeError, ValueError):
            return False
        return True

    if type(value) is tuple and takes(len(value)) and (len(value) != n or not takes(1)):
        return value
    return (value,)
