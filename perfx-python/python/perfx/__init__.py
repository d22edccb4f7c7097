"""Measures a program from inside: its functions, its blocks, and benchmarks of them.

    @perfx.performance()
    def checkout(cart): ...

    print(perfx.get_results("checkout")[-1])

docs/reference/python-api.md describes each name. A name's module is imported on first use, which
keeps `import perfx` quick.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perfx import core as core
    from perfx import reporting as reporting
    from perfx._benchmark import BenchmarkResult as BenchmarkResult
    from perfx._benchmark import benchmark as benchmark
    from perfx._block import performance_block as performance_block
    from perfx._bottleneck import BottleneckResult as BottleneckResult
    from perfx._bottleneck import classify_bottleneck as classify_bottleneck
    from perfx._bottleneck import recommend as recommend
    from perfx._complexity import ComplexityResult as ComplexityResult
    from perfx._complexity import complexity as complexity
    from perfx._decorators import aperformance as aperformance
    from perfx._decorators import performance as performance
    from perfx._decorators import performance_class as performance_class
    from perfx._profiler import Profiler as Profiler
    from perfx._results import PerformanceResult as PerformanceResult
    from perfx._results import save as save
    from perfx._trace import TraceError as TraceError
    from perfx._trace import trace as trace
    from perfx.core.results_store import clear_results as clear_results
    from perfx.core.results_store import get_results as get_results

    __version__: str
else:
    _MODULE_OF = {
        "BenchmarkResult": "_benchmark",
        "BottleneckResult": "_bottleneck",
        "ComplexityResult": "_complexity",
        "PerformanceResult": "_results",
        "Profiler": "_profiler",
        "TraceError": "_trace",
        "aperformance": "_decorators",
        "benchmark": "_benchmark",
        "classify_bottleneck": "_bottleneck",
        "clear_results": "core.results_store",
        "complexity": "_complexity",
        "get_results": "core.results_store",
        "performance": "_decorators",
        "performance_block": "_block",
        "performance_class": "_decorators",
        "recommend": "_bottleneck",
        "save": "_results",
        "trace": "_trace",
    }
    __all__ = list(_MODULE_OF)

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name in ("core", "reporting"):
            return import_module(f"perfx.{name}")
        if name == "__version__":
            return import_module("perfx._native").VERSION
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'perfx' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"perfx.{_MODULE_OF[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "core", "reporting", "__version__"]
