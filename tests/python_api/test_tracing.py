"""`perfx.trace` traces a block, and the command traces decorated functions."""

import asyncio
import json
import sys
import textwrap
from pathlib import Path

import perfx
import pytest

SHOP = """
import asyncio, perfx

@perfx.performance()
def decorated(): pass

@perfx.aperformance()
async def awaited(): await asyncio.sleep(0)

@perfx.performance()
def generator(): yield
"""


def test_a_block_gets_its_tree_and_findings_without_root(script):
    source = """
        import os, time, perfx

        def query():
            time.sleep(0.05)

        def checkout():
            query()
            query()

        assert os.getuid() != 0 or "CapEff:\\t0000000000000000" in open("/proc/self/status").read()
        checkout()
        with perfx.trace("__main__.*") as result:
            for _ in range(5):
                checkout()
        checkout()
        [root] = result.tree
        print(root.name, root.count, root.children[0].name, result["query"].count)
        print(result.findings[0].summary)
        print(result)
        result.save("trace.json")
        assert "checkout" in result._repr_html_()
    """
    dropping = """
        import os, sys
        os.execvp("setpriv", ["setpriv", "--bounding-set=-all", sys.executable, "block.py"])
    """
    Path("block.py").write_text(textwrap.dedent(source))
    counts, finding, *_ = script(dropping).stdout.splitlines()
    assert counts == "__main__.checkout 5 __main__.query 10"
    assert "block.py:5" in finding


def work():
    return sum(range(1_000))


def test_an_exception_passes_and_the_trace_keeps_its_result():
    with pytest.raises(KeyError), perfx.trace("test_tracing.work") as result:
        work()
        raise KeyError
    assert result["work"].count == 1 and result.data["ended_by"] == "program"


def test_a_wrong_selector_is_refused_with_a_suggestion():
    with pytest.raises(perfx.TraceError, match="(?s)wrok.*work"), perfx.trace("test_tracing.wrok"):
        pytest.fail("the block ran")


def test_a_decorated_function_counts_once_from_outside(command):
    Path("shop.py").write_text(SHOP)
    calls = "shop.decorated(), asyncio.run(shop.awaited()), list(shop.generator())"
    source = f"import asyncio, shop\nfor _ in range(7): {calls}"
    options = "trace --func shop.* --format json --output trace.json --".split()
    finished = command(*options, sys.executable, "-c", source)
    assert finished.returncode == 0, finished.stderr
    functions = json.loads(Path("trace.json").read_text())["functions"]
    counts = {function["name"]: function["calls"] for function in functions}
    assert counts == {"shop.decorated": 7, "shop.awaited": 7, "shop.generator": 7}


def test_a_function_is_a_selector_and_starting_the_trace_is_no_stall():
    async def traced_in_a_loop():
        with perfx.trace(work) as result:
            work()
            await asyncio.sleep(0.05)
        return result

    result = asyncio.run(traced_in_a_loop())
    assert result["work"].count == 1
    assert "other_io" not in [stall["cause"] for stall in result.data.get("loop_stalls", [])]
