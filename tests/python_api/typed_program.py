"""mypy checks this program against the installed package. Each ignored error must be an error."""

import perfx
from perfx.core.results_store import get_results
from perfx.reporting.console import render_console
from perfx.reporting.json_reporter import to_json


@perfx.performance(cpu=True, gpu="auto")
def double(number: int) -> int:
    return 2 * number


@perfx.aperformance
async def fetch(url: str) -> bytes:
    return url.encode()


@perfx.performance_class(include=["run"], memory=False)
class Job:
    def run(self) -> str:
        return "done"


@perfx.complexity(workload=lambda n: list(range(n)), sizes=[10, 100, 1_000])
def total(numbers: list[int]) -> int:
    return sum(numbers)


async def use() -> tuple[int, bytes, str, float]:
    with perfx.Profiler() as profiler, perfx.performance_block("block") as block:
        number = double(total([1]))
    assert block.result is not None
    cpu_ns: int = block.result.timing.thread_cpu_time_ns or profiler["double"].total_ns
    with perfx.trace("shop.*") as traced:
        page = await fetch("/")
    result = get_results("double")[-1]
    advice = perfx.recommend(result, perfx.classify_bottleneck(result))
    text = render_console(traced) + to_json(result) + advice[0] + traced.findings[0].summary
    mean_ns = perfx.benchmark(double, args=(1,)).mean_ns * total.analyze().confidence
    return number + cpu_ns, page, text + Job().run(), mean_ns


def misuse() -> None:
    double("1")  # type: ignore[arg-type]
    total(1)  # type: ignore[arg-type]
    perfx.performance(gpu="yes")  # type: ignore[call-overload]
    get_results("double")[0].timing.thread_cpu_time_ns + 1  # type: ignore[operator]
    perfx.benchmrk(double)  # type: ignore[attr-defined]
