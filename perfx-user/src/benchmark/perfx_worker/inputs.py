"""Makes the function's arguments from `--setup`, `--args`, `--kwargs` and `--workload`."""

from __future__ import annotations

from perfx_worker.lookup import Refusal, find

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perfx_worker.case import Arguments


def run_setup(setup: str, names: dict[str, Any]) -> None:
    run_option("--setup", lambda: exec(compile(setup, "<setup>", "exec"), names))


def maker_from_args(args: str, kwargs: str, names: dict[str, Any]) -> Callable[[int], Arguments]:
    args_code = run_option("--args", lambda: compile(args.strip(), "<args>", "eval"))
    kwargs_code = run_option(
        "--kwargs", lambda: compile(kwargs.strip() or "{}", "<kwargs>", "eval")
    )

    def make(_: int) -> Arguments:
        value = run_option("--args", lambda: eval(args_code, names))
        keywords = run_option("--kwargs", lambda: eval(kwargs_code, names))
        if not isinstance(keywords, dict) or not all(isinstance(key, str) for key in keywords):
            raise Refusal(
                "--kwargs must give a dict whose keys are strings",
                "write it as \"{'limit': 3}\" or as 'dict(limit=3)'",
            )
        return value if isinstance(value, tuple) else (value,), keywords

    return make


def maker_from_workload(
    text: str, names: dict[str, Any], function: Any
) -> Callable[[int], Arguments]:
    workload = run_option("--workload", lambda: compile_workload(text.strip(), names))

    def make(n: int) -> Arguments:
        return as_arguments(run_option("--workload", lambda: workload(n)), n, function), {}

    return make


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
