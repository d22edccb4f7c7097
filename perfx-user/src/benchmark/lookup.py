"""Finds the function that a selector names, by the rules that tracing follows from outside.

perfx runs this file before worker.py, with the same globals.
"""

from __future__ import annotations

import sys

# A file in the current folder must not stand in for a module that is needed here.
sys.path[:] = [folder for folder in sys.path if folder]

import gc  # noqa: E402
import importlib  # noqa: E402
import os  # noqa: E402
from types import CodeType, FunctionType, ModuleType  # noqa: E402

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MOST_OBJECTS_SEARCHED = 8_192
VARARGS = 0x4
NESTED = 0x10
# Base classes in these modules share one `__call__`, and a subclass does its work in this method.
ENTRY_METHODS = {"celery.app.task": "run", "torch.nn.modules.module": "forward"}
ACCESSORS = {"getter": "fget", "setter": "fset", "deleter": "fdel"}


class Refusal(Exception):
    """The request cannot be met. The arguments are a cause and a fix."""


class Missing(Refusal):
    """A module is not there."""


def find(selector: str) -> tuple[Any, Any, Any]:
    """The selector's module, what to call, and the function that was written under that name.

    What is called keeps its decorators. The last is None if there is no such function.
    """
    module, path = import_for(selector)
    holder, found, name = None, module, ""
    for part in path:
        if isinstance(found, property) and part in (*ACCESSORS, *ACCESSORS.values()):
            found = getattr(found, ACCESSORS.get(part, part))
        else:
            holder, found, name = found, attribute(found, part, selector), part
    function = written_as(found, name, holder)
    if not callable(found) and function is None:
        raise Refusal(f"{selector} is not a function", "name something that can be called")
    return module, found if callable(found) else function, function


def import_for(selector: str) -> tuple[Any, list[str]]:
    """The module that a selector begins with, and the path of attributes in it."""
    name = selector.partition("(")[0] if selector.endswith(")") else selector
    before, colon, after = name.partition(":")
    parts = module_of_file(before) if colon and before.endswith(".py") else before.split(".")
    path = after.lstrip(":").replace("::", ".").split(".") if colon else []
    module = None
    for count in range(1, len(parts) + bool(colon)):
        is_optional = not colon and count > 1
        if is_optional and not hasattr(module, "__path__"):
            break
        try:
            module = importlib.import_module(".".join(parts[:count]))
        except ImportError as error:
            if is_optional and error.name == ".".join(parts[:count]):
                break
            fix = (
                f"run perfx in the folder that holds it, or give --python; it used {sys.executable}"
            )
            kind = Missing if isinstance(error, ModuleNotFoundError) else Refusal
            raise kind(f"cannot import {selector}: {error}", fix) from None
        path = path if colon else parts[count:]
    return module, [part for part in path if part != "<locals>"]


def module_of_file(file: str) -> list[str]:
    """The parts of the name under which a file is imported. Its root goes on `sys.path`."""
    if not os.path.isfile(file):
        raise Missing(f"there is no file {file}", "give its path from the current folder")
    root, stem = os.path.split(os.path.abspath(file)[: -len(".py")])
    parts = [] if stem == "__init__" else [stem]
    while root != "/" and os.path.isfile(os.path.join(root, "__init__.py")):
        root, package = os.path.split(root)
        parts.insert(0, package)
    if root not in sys.path:
        sys.path.insert(0, root)
    return parts


def attribute(holder: Any, name: str, selector: str) -> Any:
    classes = (holder if isinstance(holder, type) else type(holder)).__mro__
    private = [f"_{one.__name__.lstrip('_')}{name}" for one in classes if name.startswith("__")]
    for spelling in (name, *private):
        if hasattr(holder, spelling):
            return getattr(holder, spelling)
    code = getattr(layers(holder)[-1], "__code__", None)
    constants = code.co_consts if isinstance(code, CodeType) else ()
    if any(isinstance(inner, CodeType) and inner.co_name == name for inner in constants):
        raise Refusal(
            f"{selector} is a nested function, which exists only while the outer one runs",
            f"name the outer function, or time this one with `perfx trace --func {selector}`",
        )
    import difflib

    similar = " or ".join(difflib.get_close_matches(name, dir(holder)))
    fix = f"did you mean {similar}?" if similar else "check the name"
    raise Refusal(f"{selector} does not exist: {holder!r} has no {name}", fix)


def layers(function: Any) -> list[Any]:
    """The function, and what it wraps or binds."""
    found = [function]
    while len(found) < 100:
        names = ("__wrapped__", "__func__", "func" if hasattr(found[-1], "keywords") else "")
        inner = [getattr(found[-1], name) for name in names if hasattr(found[-1], name)]
        if not inner:
            break
        found.append(inner[0])
    return found


def written_as(value: Any, name: str, holder: Any) -> Any:
    """The function whose place `value` has taken, or else the one that a call of `value` runs."""
    is_global = issubclass(type(holder), ModuleType)

    def is_written_here(function: FunctionType) -> bool:
        code = function.__code__
        # A tracer's stub has the function that it stands for among its constants.
        is_stub = any(type(constant) is FunctionType for constant in code.co_consts)
        is_generated = code.co_filename.startswith("<") and not code.co_filename.startswith(
            "<frozen "
        )
        if is_stub or is_generated:
            return False
        if function is value or not is_global:
            return code.co_name == name
        is_method = "." in function.__qualname__
        return not is_method and function.__globals__.get(code.co_name, function) is value

    if isinstance(value, type):
        return None
    is_own = type(value) is FunctionType and is_written_here(value)
    if is_own and not value.__code__.co_flags & NESTED:
        return value
    behind = list(filter(is_written_here, functions_behind(value)))
    # A wrapper can have a second name or its function's own, and one object can stand for several.
    behind.sort(key=lambda one: (one.__code__.co_name != name, is_global and one is value))
    if behind:
        return behind[0]
    # A decorator can register a function with another of the module's objects, and return nothing.
    names = vars(holder) if is_global else {}
    for function in filter(is_written_here, functions_behind(names)):
        if function.__code__.co_name == name and all(function is not one for one in names.values()):
            return function
    return called_by(value, names)


def called_by(value: Any, names: dict[str, Any]) -> Any:
    """The function that does the work of a call of `value`, in a module with these `names`."""
    call = type(value).__call__
    call = getattr(type(value), ENTRY_METHODS.get(getattr(call, "__module__", ""), ""), call)
    candidates = [*layers(call), *layers(value)]
    inner = next((one for one in reversed(candidates) if type(one) is FunctionType), None)
    if inner is None or not inner.__code__.co_flags & VARARGS:
        return inner
    # A decorator that is applied by a call leaves its function under another name.
    held = [
        one
        for one in functions_behind(value)
        if one.__globals__ is names and one.__qualname__ == one.__name__ == one.__code__.co_name
    ]
    return held[0] if held else inner


def functions_behind(root: Any) -> list[FunctionType]:
    """The functions that `root` keeps alive, the nearest first."""
    found, seen = [root], {id(root)}
    for holder in found:
        for held in references(holder):
            if gc.is_tracked(held) and id(held) not in seen and len(found) < MOST_OBJECTS_SEARCHED:
                seen.add(id(held))
                found.append(held)
    return [one for one in found if type(one) is FunctionType]


def references(holder: Any) -> list[Any]:
    """What an object refers to. Whole modules are left out, since every function is in one."""
    if type(holder) is not FunctionType:
        return [] if issubclass(type(holder), ModuleType) else gc.get_referents(holder)
    code, names = holder.__code__, holder.__globals__
    attributes = [value for key, value in vars(holder).items() if key != "__wrapped__"]
    used = [names[name] for name in code.co_names if name in names]
    cells = gc.get_referents(*holder.__closure__ or ())
    return [*cells, *attributes, holder.__defaults__, holder.__kwdefaults__, *code.co_consts, *used]
