"""Describes the user's function and the interpreter, for the result."""

from __future__ import annotations

import binascii
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def describe_function(module: Any, function: Any) -> dict[str, Any]:
    """Says where `function` was written. One that has no Python code gets its module's file."""
    code = getattr(function, "__code__", None)
    module_file = getattr(module, "__file__", None)
    name_parts = [str(getattr(function, key, "")) for key in ("__module__", "__qualname__")]
    return {
        "module_file": module_file,
        "file": code.co_filename if code else module_file or "",
        "digest": checksum_of_file(code.co_filename) if code else None,
        "line": code.co_firstlineno if code else 0,
        "defined_as": ".".join(name_parts),
    }


def describe_interpreter() -> dict[str, Any]:
    return {
        "python": sys.version.split()[0],
        "implementation": sys.implementation.name,
        "executable": sys.executable,
        "is_debug_build": hasattr(sys, "gettotalrefcount"),
    }


def module_files() -> dict[str, str]:
    """Returns the real path of each imported module that has a file."""
    files = {}
    for name, module in list(sys.modules.items()):
        # Asking for the attribute could run a lazy module's `__getattr__`.
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str):
            files[name] = os.path.realpath(file)
    return files


def checksum_of_file(path: str) -> str | None:
    try:
        with open(path, "rb") as file:
            return f"{binascii.crc32(file.read()):08x}"
    except OSError:
        return None
