"""Compiles a module again with a marker at each edge of its blocks, before 3.12.

A marker is a call of an empty lambda. The helper's frame evaluator sees the call, which is harmless
once the helper is gone. The helper runs this script inside the target, and only for `--block`.

Nothing but `sys` is imported, not even `__future__`. An import could run one of the
program's modules that has the same name, and would leave its result in `sys.modules`.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import CodeType
    from typing import Any

# These are the kinds of edge. `EDGE_ACTIONS` in mod.rs has the same numbers.
# CONTAINS is not an edge: it stands for code that has a block in it.
CONTAINS, OPEN, CLOSE, CLOSE_RAISING = range(4)
# These are the results for a block. `rewrite_result` in hook.rs has the same numbers.
TIMED, NO_CODE, PART_OF_A_STATEMENT, SOURCE_DIFFERS = range(4)

ONLY_AST = 0x400
# These code flags mark a generator, a coroutine and an async generator.
RESUMABLE = 0x20 | 0x80 | 0x200


def selected_blocks(blocks: bytes, mask: int) -> list[tuple[int, range]]:
    """Returns the index and the lines of each block that has a bit in `mask`."""
    words = memoryview(blocks).cast("I")
    return [
        (index, range(words[3 * index], words[3 * index + 1] + 1))
        for index in range(len(words) // 3)
        if mask >> index & 1
    ]


def parse(source: "bytes | str", file: str) -> "Any":
    return compile(source, file, "exec", ONLY_AST, dont_inherit=True)


def is_kind(node: object, *kinds: str) -> bool:
    return type(node).__name__ in kinds


def walk(node: "Any") -> "Iterator[Any]":
    """Yields a node of a syntax tree, and every node below it."""
    yield node
    for field in node._fields:
        value = getattr(node, field, None)
        for child in value if isinstance(value, list) else [value]:
            if hasattr(child, "_fields"):
                yield from walk(child)


def rewrite(code: "CodeType", blocks: bytes, mask: int) -> tuple[object, object, object]:
    """Rewrites the module whose code is `code`.

    Returns three things: the new code (None if the source differs), an (index, result) pair for
    each block, and the items from `markers`.
    """
    # The file's warnings are silenced, because its first compilation has already shown them.
    filters = getattr(sys.modules.get("warnings"), "filters", sys.modules["_warnings"].filters)
    silence = ("ignore", None, Warning, code.co_filename.removesuffix(".py"), 0)
    filters.insert(0, silence)
    try:
        try:
            with open(code.co_filename, "rb") as file:
                tree = parse(file.read(), code.co_filename)
            is_same = compile(tree, code.co_filename, "exec", dont_inherit=True) == code
        except (FileNotFoundError, NotADirectoryError, PermissionError, SyntaxError):
            is_same = False
        if not is_same:
            return (
                None,
                tuple((index, SOURCE_DIFFERS) for index, _ in selected_blocks(blocks, mask)),
                (),
            )
        # The innermost block is marked first, so that an outer block finds whole statements.
        results = tuple(
            (index, mark(tree, index, lines))
            for index, lines in selected_blocks(blocks, mask)[::-1]
        )
        new = compile(tree, code.co_filename, "exec", dont_inherit=True)
    finally:
        if silence in filters:
            filters.remove(silence)
    return new, results, tuple(markers(new))


def mark(parent: "Any", index: int, lines: range) -> int:
    """Puts markers around the statements in `lines`, which must be whole and in one suite."""

    def first_line(statement: "Any") -> int:
        decorators = getattr(statement, "decorator_list", [])
        return int(decorators[0].lineno if decorators else statement.lineno)

    def is_preamble(statement: "Any") -> bool:
        is_text = is_kind(statement, "Expr") and is_kind(statement.value, "Constant")
        return is_text or is_kind(statement, "ImportFrom") and statement.module == "__future__"

    clauses = [parent, *getattr(parent, "handlers", ()), *getattr(parent, "cases", ())]
    suites = [
        getattr(clause, name, []) for clause in clauses for name in ("body", "orelse", "finalbody")
    ]
    touched = [
        (suite, statement)
        for suite in suites
        for statement in suite
        if first_line(statement) < lines.stop and statement.end_lineno >= lines.start
        if not is_preamble(statement)
    ]
    if not touched:
        return NO_CODE
    suite, first = touched[0]
    last_suite, last = touched[-1]
    if first is last and hasattr(first, "body"):
        # A range that covers only a function's definition means its body, as on later versions.
        is_function = is_kind(first, "FunctionDef", "AsyncFunctionDef")
        if first_line(first) < lines.start or is_function:
            return mark(first, index, lines)
    if suite is not last_suite or first_line(first) < lines.start or last.end_lineno >= lines.stop:
        return PART_OF_A_STATEMENT

    def marker(edge: int) -> str:
        return f"(lambda: 'perfx block {index} {edge}')()"

    wrapper = parse(
        f"{marker(OPEN)}\ntry: pass\nexcept GeneratorExit: raise\n"
        f"except: {marker(CLOSE_RAISING)}; raise\nfinally: {marker(CLOSE)}",
        "<perfx>",
    )
    for node in walk(wrapper):
        if hasattr(node, "lineno"):
            vars(node).update(
                lineno=first.lineno, end_lineno=first.lineno, col_offset=0, end_col_offset=0
            )
    start = suite.index(first)
    stop = suite.index(last) + 1
    vars(wrapper.body[1]).update(body=suite[start:stop], end_lineno=last.end_lineno)
    suite[start:stop] = wrapper.body
    return TIMED


def markers(code: "CodeType") -> "Iterator[tuple[CodeType, int, int]]":
    """Yields each code object that needs a rule, with its block's index and its kind of edge."""
    for inner in code.co_consts:
        if isinstance(inner, type(code)):
            text = inner.co_consts[-1] if inner.co_name == "<lambda>" else None
            if isinstance(text, str) and text.startswith("perfx block "):
                index, edge = map(int, text.split()[2:])
                yield inner, index, edge
                # The evaluator must also report when a generator is suspended inside the block.
                if edge == OPEN and code.co_flags & RESUMABLE:
                    yield code, index, CONTAINS
            else:
                yield from markers(inner)
