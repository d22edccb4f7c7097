"""Runs the modules of CPython's own test suite that have been imported."""

import contextlib
import io
import sys
import unittest


def run():
    modules = [module for name, module in sys.modules.items() if name.startswith("test.test_")]
    suite = unittest.TestSuite(map(unittest.defaultTestLoader.loadTestsFromModule, modules))
    result = unittest.TestResult()
    with contextlib.redirect_stdout(io.StringIO()):
        suite.run(result)
    return {
        "run": result.testsRun,
        "skipped": len(result.skipped),
        "failed": sorted(test.id() for test, _ in result.failures + result.errors),
    }
