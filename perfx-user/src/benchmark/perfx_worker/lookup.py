"""Imports and finds the function that a selector names.

It follows the same rules as `perfx trace`, which finds the function by reading a process's memory.
This module imports no other module of the worker, so that a test can run it alone and compare its
answers with those of `perfx trace`.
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
# Maps a module to a method's name. The module's base class defines one `__call__` for all its
# subclasses, and each subclass does its own work in the named method.
ENTRY_METHODS = {"celery.app.task": "run", "torch.nn.modules.module": "forward"}
ACCESSORS = {"getter": "fget", "setter": "fset", "deleter": "fdel"}


class Refusal(Exception):
    """The request cannot be met. The arguments are a cause and a fix."""


class MissingModule(Refusal):
    """The module or the file that a selector names does not exist."""


class MissingName(Refusal):
    """The module exists, and lacks the function that a selector names."""


def find(selector: str) -> tuple[Any, Any, Any]:
    """Returns the selector's module, the object to call, and the function written under that name.

    The object to call still has its decorators. The written function is the one inside them, and is
    None if there is no Python function to find, as for a class or a built-in.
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
    raise MissingName(f"{selector} does not exist: {holder!r} has no {name}", fix)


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
    """Returns the function that was written as `name`, looking through any decorators.

    `value` is what the attribute `name` of `holder` now holds. If no such function is found, this
    returns the function that a call of `value` runs.
    """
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
    # One object can wrap several functions, so a function with exactly this name sorts first. If
    # `value` is a module's global, it sorts after the function that it wraps, since a wrapper can
    # have the same name as that function.
    reachable.sort(key=lambda one: (one.__code__.co_name != name, is_global and one is value))
    if reachable:
        return reachable[0]
    # A decorator can store the function in another of the module's objects, such as a registry, and
    # return None. So all of the module's globals are searched too.
    names = vars(holder) if is_global else {}
    for function in filter(is_written_here, reachable_functions(names)):
        if function.__code__.co_name == name and all(function is not one for one in names.values()):
            return function
    return function_run_by(value, names)


def function_run_by(value: Any, names: dict[str, Any]) -> Any:
    """Returns the function that does the work of a call of `value`. `names` are the globals."""
    call = type(value).__call__
    call = getattr(type(value), ENTRY_METHODS.get(getattr(call, "__module__", ""), ""), call)
    candidates = [*layers(call), *layers(value)]
    inner = next((one for one in reversed(candidates) if type(one) is FunctionType), None)
    if inner is None or not inner.__code__.co_flags & VARARGS:
        return inner
    # `inner` takes `*args`, so it may be a wrapper. If a decorator was applied by a call, as in
    # `view = wrap(_view)`, the real function is in the module under another name.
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
