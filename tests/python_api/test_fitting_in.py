"""The package fits into a project: its configuration, its devices and its dependencies."""

import importlib.metadata
import os
from pathlib import Path

import perfx
import pytest

FAKES = str(Path(__file__).parent.parent / "fakes")


def test_importing_loads_nothing_else_and_needs_no_dependency(script):
    source = """
        import sys
        before = set(sys.modules)
        import perfx
        print(*set(sys.modules) - before)
        from perfx import *
        assert perfx.core.results_store.get_results is get_results and perfx.reporting.console
    """
    assert script(source).stdout == "perfx\n"
    assert not importlib.metadata.requires("perfx-tracer")
    assert perfx.__version__ == importlib.metadata.version("perfx-tracer")


def test_pyproject_gives_the_defaults_and_an_argument_overrides_them():
    Path("pyproject.toml").write_text(
        "[tool.perfx]\nmemory = false\n[tool.perfx.benchmark]\nwarmup = 1\niterations = 4\n"
        '[tool.perfx.functions."shop.hot"]\ncpu = false\n'
        '[tool.perfx.functions."builtins.dict"]\nrepeatable = false\n'
    )

    def measured(name, **options):
        perfx.performance(name=name, **options)(tuple)()
        result = perfx.get_results(name)[-1]
        return bool(result.cpu), bool(result.memory)

    assert measured("shop.cold") == (True, False)
    assert measured("shop.hot") == (False, False)
    assert measured("shop.hot", cpu=True, memory=True) == (True, True)
    assert len(perfx.benchmark(tuple).samples_ns) == 4
    with pytest.raises(ValueError, match="not repeatable.*pyproject.toml"):
        perfx.benchmark(dict)


def test_a_mistake_in_pyproject_is_logged_and_stops_only_a_benchmark(caplog):
    Path("pyproject.toml").write_text("[tool.perfx]\nmemroy = false\n")
    assert perfx.performance()(tuple)() == perfx.performance()(tuple)() == ()
    [record] = caplog.records
    assert "line 2" in record.message and "did you mean memory?" in record.message
    with pytest.raises(ValueError, match="unknown key `memroy`"):
        perfx.benchmark(tuple)


def test_one_variable_turns_everything_off(monkeypatch):
    monkeypatch.setenv("PERFX_DISABLE", "1")

    def method(self):
        return 7

    assert perfx.performance()(method) is perfx.aperformance(method) is method
    decorated = perfx.performance_class(type("Job", (), {"method": method}))
    with perfx.performance_block("block") as block:
        assert decorated().method() == 7
    assert decorated.method is method and decorated.performance_summary() == {}
    assert block.result is None and perfx.get_results("block") == []
    with pytest.raises(ValueError, match="not repeatable"):
        perfx.benchmark(perfx.performance(repeatable=False)(method))


PLUGIN = """
class Card:
    kind = "npu"
    fault = None

    def available(self):
        return True

    def start(self):
        if self.fault == "start":
            raise OSError("the card is gone")
        return 40

    def stop(self, token):
        if self.fault == "stop":
            raise OSError("the card is gone")
        return {"execution_time_ns": "many" if self.fault == "figure" else token + 2}

def register(registry):
    registry.register_backend("card", Card())
"""


def test_a_plugin_is_found_and_its_failures_never_reach_the_caller(script):
    Path("card.py").write_text(PLUGIN)
    Path("card-1.0.dist-info").mkdir()
    Path("card-1.0.dist-info/METADATA").write_text("Name: card\nVersion: 1.0\n")
    Path("card-1.0.dist-info/entry_points.txt").write_text(
        "[perfx.plugins]\nbroken = absent:register\ncard = card:register\n"
    )
    source = """
        import card, perfx

        step = perfx.performance(name="step")(lambda: 7)
        for card.Card.fault in (None, "start", "stop", "figure"):
            assert step() == 7
        good, *failed = [result.accelerator for result in perfx.get_results("step")]
        assert (good.availability, good.kind, good.execution_time_ns) == ("supported", "npu", 42)
        assert good.compilation_time_ns is None and "card does not give" in good.reason
        assert [one.availability for one in failed] == ["unavailable"] * 3
        assert all("the plugin has failed" in one.reason for one in failed)
    """
    assert "the plugin broken (absent:register) is left out" in script(source, "-W", "error").stderr


def test_a_gpu_is_read_without_waiting_for_it(script):
    source = """
        import time, perfx, torch

        @perfx.performance(name="step")
        def step():
            torch.cuda.launch(0.3, memory=5_000)

        perfx.performance(name="before")(tuple)()
        assert perfx.get_results("before")[0].gpu.availability == "unavailable"
        torch.cuda.launch(0)
        step()
        assert time.perf_counter() < torch.cuda.done_at
        gpu = perfx.get_results("step")[0].gpu
        assert gpu.availability == "supported" and gpu.kernel_time_ns >= 0.3e9
        assert (gpu.vram_allocated_bytes, gpu.vram_peak_bytes) == (2_500, 5_000)
        assert (gpu.utilization_percent, gpu.power_watts) == (95, 250)
        assert perfx.classify_bottleneck(perfx.get_results("step")[0]).classification == "GPU-bound"
    """
    script(source, PYTHONPATH=os.pathsep.join([FAKES, os.environ["PYTHONPATH"]]))
