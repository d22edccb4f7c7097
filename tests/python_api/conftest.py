"""These tests run against the installed wheel. ../e2e/python_api.rs starts them."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import perfx
import pytest

COMMAND = Path(sys.executable).with_name("perfx")


@pytest.fixture(autouse=True)
def clean_state(tmp_path, monkeypatch):
    assert "site-packages" in perfx.__file__
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PERFX_STORE", str(tmp_path / "store"))
    perfx.clear_results()


@pytest.fixture
def command():
    """Runs the perfx command of the same wheel."""

    def run(*arguments):
        return subprocess.run([COMMAND, *arguments], capture_output=True, text=True, check=False)

    return run


@pytest.fixture
def script():
    """Runs a program in a new interpreter, and checks that it succeeds."""

    def run(source, *options, **variables):
        Path("program.py").write_text(textwrap.dedent(source))
        finished = subprocess.run(
            [sys.executable, *options, "program.py"],
            capture_output=True,
            text=True,
            env={**os.environ, **variables},
            check=False,
        )
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished

    return run
