"""Counts calls by adding a line to each function of the modules in CALL_COUNTER_MODULES.

It uses none of the interpreter's hooks, so it can run in the very process that perfx traces. Each
process keeps two files in CALL_COUNTER_FOLDER: one with its functions' names, and one with their
calls and errors.
"""

import ast
import builtins
import mmap
import os
import time
from importlib.machinery import SourceFileLoader

MOST_FUNCTIONS = 20_000
PREFIXES = tuple(f"{module}." for module in os.environ["CALL_COUNTER_MODULES"].split())
names = []


def save_names():
    with open(f"{stem}.names", "w") as file:
        file.write("\n".join(names))


def begin():
    global stem
    stem = f"{os.environ['CALL_COUNTER_FOLDER']}/{os.getpid()}-{time.monotonic_ns()}"
    with open(f"{stem}.counts", "w+b") as file:
        file.truncate(16 * MOST_FUNCTIONS)
        builtins.__call_counts__ = memoryview(mmap.mmap(file.fileno(), 0)).cast("Q")
    save_names()


def increment(slot, beside):
    """Builds a statement that adds one to a count. From 3.10, no thread can interrupt it."""
    statement = ast.parse(f"__call_counts__[{slot}] += 1").body[0]
    for node in ast.walk(statement):
        ast.copy_location(node, beside)
    return statement


def has_steps(node):
    scopes = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
    inner = (child for child in ast.iter_child_nodes(node) if not isinstance(child, scopes))
    return isinstance(node, (ast.Yield, ast.YieldFrom, ast.AsyncFunctionDef)) or any(
        map(has_steps, inner)
    )


def is_exempt(node):
    """Returns whether a class or function must be left uncounted.

    PEP626Tests check their own line numbers. The other exempt functions run as callbacks of a
    trace function, and perfx cannot see calls there, as docs/internals/hook.md states.
    """
    name = str(getattr(node, "name", ""))
    is_a_tracers_callback = name == "noop_trace" or name.endswith("_all_threads")
    return name == "PEP626Tests" or is_a_tracers_callback


def instrument(node, path):
    if is_exempt(node):
        return
    is_function = isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef))
    if is_function or isinstance(node, ast.ClassDef):
        path = f"{path}.{node.name}"
    for child in ast.iter_child_nodes(node):
        instrument(child, path)
    if is_function:
        slot, first = 2 * len(names), node.body[0]
        start = int(ast.get_docstring(node) is not None)
        body = node.body[start:]
        roles = [getattr(decorator, "attr", "") for decorator in node.decorator_list]
        name = ".".join([path, *(role for role in roles if role in ("setter", "deleter"))])
        is_plain = not has_steps(node)
        names.append(f"{name} {'plain' if is_plain else 'steps'}")
        if body and is_plain:
            handler = ast.ExceptHandler(None, None, [increment(slot + 1, first), ast.Raise()])
            body = [ast.copy_location(ast.Try(body, [handler], [], []), first)]
        node.body[start:] = [increment(slot, first), *body]


def get_code(loader, module, usual=SourceFileLoader.get_code):
    if not f"{module}.".startswith(PREFIXES):
        return usual(loader, module)
    tree = ast.parse(loader.get_data(loader.path))
    instrument(tree, module)
    save_names()
    return compile(ast.fix_missing_locations(tree), loader.path, "exec", dont_inherit=True)


begin()
os.register_at_fork(after_in_child=begin)
SourceFileLoader.get_code = get_code
