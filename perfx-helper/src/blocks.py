"""Finds the edges of ranges of lines. The helper runs this in the target, for --block only.

Nothing but `sys` is imported, not even `__future__`. An import could run a module of the
program's that has the same name, and would leave its result in `sys.modules`.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import CodeType
    from typing import Any

# What happens to a block at an edge. blocks.rs has the same numbers.
HOLDS, OPEN, CLOSE, CLOSE_RAISING = range(4)
TIMED, NO_CODE, PART_OF_A_STATEMENT, SOURCE_DIFFERS = range(4)

# These never start a line event, so an edge into one shows at the instruction after it.
SILENT = {"END_ASYNC_FOR", "END_FOR", "END_SEND", "NOT_TAKEN", "POP_ITER", "RESUME"}
# An exception leads to these in the ordinary course of a loop or an await.
ORDINARY_HANDLERS = {"CLEANUP_THROW", "END_ASYNC_FOR"}
NO_FALL_THROUGH = (
    "JUMP_BACKWARD",
    "JUMP_FORWARD",
    "RAISE_VARARGS",
    "RERAISE",
    "RETURN_C",
    "RETURN_V",
)
JUMPS = ("FOR_ITER", "JUMP_", "POP_JUMP_", "SEND")
ONLY_AST = 0x400


def chosen(blocks: bytes, mask: int) -> list[tuple[int, range]]:
    words = memoryview(blocks).cast("I")
    return [
        (index, range(words[3 * index], words[3 * index + 1] + 1))
        for index in range(len(words) // 3)
        if mask >> index & 1
    ]


def opcode_names() -> dict[int, str]:
    """Runs the standard library's table of opcodes, in a namespace that can import nothing."""

    def refuse(*_: object) -> None:
        raise ImportError

    name = "opcode" if sys.version_info < (3, 13) else "_opcode_metadata"
    folder = getattr(sys, "_stdlib_dir", None) or ""
    archive = "{}/python{}{}.zip".format(folder.rpartition("/")[0], *sys.version_info)
    finder = sys.modules["_frozen_importlib_external"].PathFinder
    spec = finder.find_spec(name, [folder, archive]) if folder else None
    if spec:
        builtins = {**vars(sys.modules["builtins"]), "__import__": refuse}
        table: dict[str, Any] = {"__builtins__": builtins}
        exec(spec.loader.get_code(name), table)
    else:
        # A bundled program has no such folder, but has nearly always loaded the table.
        table = vars(sys.modules[name])
    return {number: opname for opname, number in table["opmap"].items()}


def decode(code: "CodeType") -> dict[int, tuple[str, int]]:
    """The name and the argument of each instruction, by its offset."""
    names, instructions, extension = opcode_names(), {}, 0
    data = code.co_code
    for offset in range(0, len(data), 2):
        name = names[data[offset]]
        argument = extension << 8 | data[offset + 1]
        extension = argument if name == "EXTENDED_ARG" else 0
        if name != "CACHE":
            instructions[offset] = name, argument
    return instructions


def handlers(code: "Any") -> "Iterator[tuple[range, int]]":
    """The offsets that each entry of the exception table covers, and that of its handler."""
    numbers, number = [], 0
    for byte in code.co_exceptiontable:
        number = number << 6 | byte & 0x3F
        if not byte & 0x40:
            numbers.append(number)
            number = 0
    for start, length, target in zip(numbers[0::4], numbers[1::4], numbers[2::4]):
        yield range(2 * start, 2 * (start + length), 2), 2 * target


def edges(code: "Any", blocks: bytes, mask: int) -> bytes:
    """For 3.12 and later: two bits for each block at each instruction.

    Line events stay on only where control can cross into or out of a block, so that the lines
    inside run at full speed.
    """
    instructions = decode(code)
    offsets = list(instructions)
    successors: dict[int, list[tuple[int, bool]]] = {offset: [] for offset in offsets}
    for offset, following in zip(offsets, [*offsets[1:], len(code.co_code)]):
        name, argument = instructions[offset]
        if not name.startswith(NO_FALL_THROUGH) and following in instructions:
            successors[offset].append((following, False))
        if name.startswith(JUMPS):
            distance = -2 * argument if name.startswith("JUMP_BACKWARD") else 2 * argument
            successors[offset].append((following + distance, False))
    for covered, target in handlers(code):
        for offset in instructions.keys() & covered:
            successors[offset].append((target, True))
    line_numbers: list[int | None] = [position[0] for position in code.co_positions()]

    def line(offset: int) -> "int | None":
        return None if instructions[offset][0] in SILENT else line_numbers[offset // 2]

    def next_lines(start: list[tuple[int, bool]]) -> "Iterator[tuple[int, bool]]":
        """The instructions with a line that can come next, and whether an exception led there."""
        pending, seen = list(start), set(start)
        while pending:
            offset, raised = pending.pop()
            raised = raised and instructions[offset][0] not in ORDINARY_HANDLERS
            if line(offset) is not None:
                yield offset, raised
                continue
            steps = {(target, raised or raises) for target, raises in successors[offset]}
            pending.extend(steps - seen)
            seen |= steps

    table = memoryview(bytearray(2 * len(code.co_code))).cast("I")
    # What comes before the first RESUME has no events, whatever its line.
    body = next(offset for offset in offsets if instructions[offset][0] == "RESUME")
    sources = [(line(at), successors[at]) for at in offsets if at > body and line(at) is not None]
    for index, lines in chosen(blocks, mask):
        found: dict[int, int] = {}
        for source, steps in [(None, successors[body]), *sources]:
            for offset, raised in next_lines(steps):
                if (source in lines) != (line(offset) in lines):
                    edge = OPEN if source not in lines else CLOSE_RAISING if raised else CLOSE
                    found[offset] = min(edge, found.get(offset, edge))
        for offset, edge in found.items():
            table[offset // 2] |= edge << 2 * index
    return table.tobytes()


def parse(source: "bytes | str", file: str) -> "Any":
    return compile(source, file, "exec", ONLY_AST, dont_inherit=True)


def is_kind(node: object, *kinds: str) -> bool:
    return type(node).__name__ in kinds


def walk(node: "Any") -> "Iterator[Any]":
    """A node of a syntax tree, and all that are below it."""
    yield node
    for field in node._fields:
        value = getattr(node, field, None)
        for child in value if isinstance(value, list) else [value]:
            if hasattr(child, "_fields"):
                yield from walk(child)


def rewrite(code: "CodeType", blocks: bytes, mask: int) -> tuple[object, object, object]:
    """For earlier versions: compiles a module again, with a marker at each edge of its blocks.

    A marker is a call of an empty lambda, which the frame evaluator sees, and which does no
    harm without it. Returns the new code or None, a verdict for each block, and the code
    objects that are markers or that hold some.
    """
    # The first compilation has shown the file's warnings.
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
            return None, tuple((index, SOURCE_DIFFERS) for index, _ in chosen(blocks, mask)), ()
        # The innermost first, so that an outer block finds whole statements.
        verdicts = tuple(
            (index, mark(tree, index, lines)) for index, lines in chosen(blocks, mask)[::-1]
        )
        new = compile(tree, code.co_filename, "exec", dont_inherit=True)
    finally:
        if silence in filters:
            filters.remove(silence)
    return new, verdicts, tuple(markers(new))


def mark(parent: "Any", index: int, lines: range) -> int:
    """Wraps the statements in `lines`, which must be whole, and neighbours."""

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
    (suite, first), (last_suite, last) = touched[0], touched[-1]
    if first is last and hasattr(first, "body"):
        # A range that holds only a definition means the body, as on later versions.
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
    start, stop = suite.index(first), suite.index(last) + 1
    vars(wrapper.body[1]).update(body=suite[start:stop], end_lineno=last.end_lineno)
    suite[start:stop] = wrapper.body
    return TIMED


def markers(code: "CodeType") -> "Iterator[tuple[CodeType, int, int]]":
    for inner in code.co_consts:
        if isinstance(inner, type(code)):
            text = inner.co_consts[-1] if inner.co_name == "<lambda>" else None
            if isinstance(text, str) and text.startswith("perfx block "):
                index, edge = map(int, text.split()[2:])
                yield inner, index, edge
                # The evaluator must report when a generator leaves a block for a while.
                if edge == OPEN and code.co_flags & 0x2A0:
                    yield code, index, HOLDS
            else:
                yield from markers(inner)
