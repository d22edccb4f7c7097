"""Runs the examples in the manual's page on the API, in order, as one program."""

import os
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent


def test_every_example_runs(script):
    page = (ROOT / "docs/reference/python-api.md").read_text()
    examples = re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    assert len(examples) >= 8
    path = os.pathsep.join([str(ROOT / "examples"), os.environ["PYTHONPATH"]])
    finished = script("\n".join(examples), "-W", "error", PYTHONPATH=path)
    assert finished.stderr == ""
    expected = re.findall(r"print\(.*\)  # (.+)", "".join(examples))
    assert expected and set(expected) <= set(finished.stdout.splitlines()), finished.stdout
