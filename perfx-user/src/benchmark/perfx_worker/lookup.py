"""Finds the function that a selector names, by the rules that the tracer follows from outside.

This module imports none of the worker's others, so that a test can run it alone and compare its
answers with the tracer's.
"""

from __future__ import annotations

import gc
import importlib
import os
import sys
from types import CodeType, FunctionType, ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_OBJECTS_SEARCHED = 8_192
MAX_LAYERS = 100
# These are flags of a code object, as the `inspect` module documents them.
VARARGS = 0x4
NESTED = 0x10
# Base classes in these modules share one `__call__`, and a subclass does its work in this method.
ENTRY_METHODS = {"celery.app.task": "run", "torch.nn.modules.module": "forward"}
ACCESSORS = {"getter": "fget", "setter": "fset", "deleter": "fdel"}


class Refusal(Exception):
    """The request cannot be met. The arguments are a cause and a fix."""


class MissingModule(Refusal):
    """The module or the file that a selector names does not exist."""


def find(selector: str) -> tuple[Any, Any, Any]:
    """Returns the selector's module, the object to call, and the function written under that name.

    The object to call keeps its decorators. The function is None if there is no such function.
    """
    module, path = import_for(selector)
    holder = None
    found = module
    name = ""
    for part in path:
        if isinstance(found, property) and part in (*ACCESSORS, *ACCESSORS.values()):
            found = getattr(found, ACCESSORS.get(part, part))
        else:
            holder = found
            found = attribute(holder, part, selector)
            name = part
    function = unwrap(found, name, holder)
    if not callable(found) and function is None:
        raise Refusal(f"{selector} is not a function", "name something that can be called")
    return module, found if callable(found) else function, function


def import_for(selector: str) -> tuple[Any, list[str]]:
    """Imports the module that a selector begins with. Returns it and the rest of the path."""
    name = selector.partition("(")[0] if selector.endswith(")") else selector
    before, colon, after = name.partition(":")
    parts = module_of_file(before) if colon and before.endswith(".py") else before.split(".")
    path = after.lstrip(":").replace("::", ".").split(".") if colon else []
    module = None
    # Without a colon, the last part is the function, and any part after the first may be a class.
    max_module_parts = len(parts) if colon else len(parts) - 1
    for count in range(1, max_module_parts + 1):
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
            kind = MissingModule if isinstance(error, ModuleNotFoundError) else Refusal
            raise kind(f"cannot import {selector}: {error}", fix) from None
        if not colon:
            path = parts[count:]
    return module, [part for part in path if part != "<locals>"]


def module_of_file(file: str) -> list[str]:
    """Returns the parts of a file's module name, and puts its top package's folder on the path."""
    if not os.path.isfile(file):
        raise MissingModule(f"there is no file {file}", "give its path from the current folder")
    root, stem = os.path.split(os.path.abspath(file)[: -len(".py")])
    parts = [] if stem == "__init__" else [stem]
    while root != "/" and os.path.isfile(os.path.join(root, "__init__.py")):
        root, package = os.path.split(root)
        parts.insert(0, package)
    if root not in sys.path:
        sys.path.insert(0, root)
    return parts


def attribute(holder: Any, name: str, selector: str) -> Any:
    """Looks up an attribute, which may be private, or raises a refusal that says why it cannot."""
    classes = (holder if isinstance(holder, type) else type(holder)).__mro__
    mangled = [f"_{one.__name__.lstrip('_')}{name}" for one in classes if name.startswith("__")]
    for spelling in (name, *mangled):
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
    """Returns the function, followed by each object that it wraps or binds, outermost first."""
    found = [function]
    while len(found) < MAX_LAYERS:
        names = ("__wrapped__", "__func__", "func" if hasattr(found[-1], "keywords") else "")
        inner = [getattr(found[-1], name) for name in names if hasattr(found[-1], name)]
        if not inner:
            break
        found.append(inner[0])
    return found


def unwrap(value: Any, name: str, holder: Any) -> Any:
    """Returns the function whose name `value` has taken, or else the one that `value` runs."""
    is_global = issubclass(type(holder), ModuleType)

    def is_written_here(function: FunctionType) -> bool:
        code = function.__code__
        # A tracer such as ddtrace leaves a stub that has the real function among its constants.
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
    reachable = list(filter(is_written_here, reachable_functions(value)))
    # A function with the very name comes first, since one object can wrap several. A module's
    # wrapper comes after what it wraps, since it can have the same name.
    reachable.sort(key=lambda one: (one.__code__.co_name != name, is_global and one is value))
    if reachable:
        return reachable[0]
    # A decorator can register a function with another of the module's objects, and return nothing.
    names = vars(holder) if is_global else {}
    for function in filter(is_written_here, reachable_functions(names)):
        if function.__code__.co_name == name and all(function is not one for one in names.values()):
            return function
    return called_by(value, names)


def called_by(value: Any, names: dict[str, Any]) -> Any:
    """Returns the function that does the work of a call of `value`. `names` are the globals."""
    call = type(value).__call__
    call = getattr(type(value), ENTRY_METHODS.get(getattr(call, "__module__", ""), ""), call)
    candidates = [*layers(call), *layers(value)]
    inner = next((one for one in reversed(candidates) if type(one) is FunctionType), None)
    if inner is None or not inner.__code__.co_flags & VARARGS:
        return inner
    # A decorator that is applied by a call, as in `view = wrap(_view)`, leaves its function
    # in the module under another name.
    held = [
        one
        for one in reachable_functions(value)
        if one.__globals__ is names and one.__qualname__ == one.__name__ == one.__code__.co_name
    ]
    return held[0] if held else inner


def reachable_functions(root: Any) -> list[FunctionType]:
    """Returns the functions that `root` refers to at any depth, the nearest first."""
    found = [root]
    seen = {id(root)}
    for holder in found:
        for held in references(holder):
            if gc.is_tracked(held) and id(held) not in seen and len(found) < MAX_OBJECTS_SEARCHED:
                seen.add(id(held))
                found.append(held)
    return [one for one in found if type(one) is FunctionType]


def references(holder: Any) -> list[Any]:
    """Returns what an object refers to. Modules are not followed: they lead to every function."""
    if type(holder) is not FunctionType:
        return [] if issubclass(type(holder), ModuleType) else gc.get_referents(holder)
    code = holder.__code__
    names = holder.__globals__
    attributes = [value for key, value in vars(holder).items() if key != "__wrapped__"]
    used = [names[name] for name in code.co_names if name in names]
    cells = gc.get_referents(*holder.__closure__ or ())
    return [*cells, *attributes, holder.__defaults__, holder.__kwdefaults__, *code.co_consts, *used]
